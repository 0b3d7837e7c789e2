"""`annotate` as a whole: what it writes, and that nothing stops or corrupts a run."""

import json
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
from PIL import Image
from test_annotation_vipe_stand_in import FAILS, GOOD, HANGS, KILLS_WORKER, LOSES_TRACK

from cambrian_p import Trajectory, read_posed_clip
from cambrian_p.cli import main
from cambrian_p.processing.annotation import pipeline, stages
from cambrian_p.processing.annotation.questions import QUESTIONS
from cambrian_p.processing.annotation.records import _older_fingerprint
from cambrian_p.processing.datasets.rooms.export import write_video
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.recipes.data.checking import bad_rows
from cambrian_p.recipes.data.mixture import count_kinds, dataset_settings, load_mixture
from footage import relative_ate
from samples import QA, put
from tiny import FIXTURES


@pytest.fixture(autouse=True)
def as_the_command(monkeypatch):
    """A worker starts by importing the main module. With this one, it does not wait for transformers."""
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", find_spec("cambrian_p_command"))


@pytest.fixture
def vipe(tmp_path):
    """The options that run the stand-in."""
    script = f"#!{sys.executable}\nimport sys, pathlib\nsys.path.append({str(Path(__file__).parent)!r})\n"
    script += f"import test_annotation_vipe_stand_in as vipe\nvipe.infer(pathlib.Path({str(tmp_path)!r}))"
    put(tmp_path / "vipe", script).chmod(0o755)
    return ["--engine", "vipe", "--vipe-command", tmp_path / "vipe", "--screen", "none", "--min-seconds", "1"]


@pytest.fixture
def in_process(monkeypatch):
    """Saves starting workers, where they are not what is tested."""
    monkeypatch.setattr(pipeline.Worker, "call", lambda self, seconds, function, *arguments: function(*arguments))


def film(path, *shots):
    """10 frames a second, in shots of so many frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=10, width=64, height=48)
        for number, count in enumerate(shots):
            for _ in range(count):
                pixels = np.full((48, 64, 3), np.roll([230, 20, 90], number), np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def annotate(out, *arguments):
    return main(["annotate", "--out", str(out), *map(str, arguments)])


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def verdicts(out):
    return {Path(one["video"]).stem: (one["verdict"], one["reason"]) for one in lines(out / "verdicts.jsonl")}


def calls(folder):
    """The frame count and the process of each call of the stand-in."""
    file = folder / "calls"
    return [tuple(map(int, line.split())) for line in file.read_text().splitlines()] if file.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def trainable(out, **settings):
    mixture = load_mixture(dataset_settings([{"path": str(out / "manifest.jsonl"), **settings}]), 0)
    assert not [*mixture.bad_rows, *bad_rows(json.loads(row["row"]) for row in mixture.table)]
    return {kind: count for kind, count in count_kinds(mixture.table).items() if count}


@pytest.mark.slow
def test_generated_videos_are_annotated_trained_on_and_posed(tmp_path, checkpoints):
    room, out = Room("test", 101, seconds=3), tmp_path / "out"
    write_video(room, video := tmp_path / "videos" / "walk.mp4")
    put(tmp_path / "qa.jsonl", [{"video": "videos/walk.mp4", "messages": QA}])
    assert annotate(out, tmp_path / "qa.jsonl", "--screen", "none") == 0

    (row,) = lines(out / "manifest.jsonl")
    path, truth = Trajectory.load(out / row["poses"]), room.posed.trajectory()
    assert path.frame_indices.tolist() == list(range(0, len(room), 3)) and not path.is_metric
    assert relative_ate(truth, path) < 0.05
    np.testing.assert_allclose(path.intrinsics[0], truth.intrinsics[0], rtol=0.05)
    np.testing.assert_allclose(path.world_from_camera[0], np.eye(4), atol=1e-9)

    recipe = {"model_name_or_path": str(checkpoints["smolvlm"]), "datasets": [str(out / "manifest.jsonl")]}
    recipe |= {"output_dir": str(tmp_path / "run"), "max_steps": 1, "num_frames": 4, "use_cpu": True}
    assert main(["train", str(put(tmp_path / "recipe.yaml", json.dumps(recipe | {"dataloader_num_workers": 0})))]) == 0
    assert (
        main(["pose", str(video), "--model", recipe["output_dir"], "--no-refine", "--out", str(tmp_path / "walk.json")])
        == 0
    )
    estimate = Trajectory.load(tmp_path / "walk.json")
    assert len(estimate) == 4 and np.isfinite(estimate.world_from_camera).all() and not estimate.is_metric


def test_every_clip_gets_a_verdict_whatever_its_engine_does(tmp_path, vipe, capsys):
    videos, out = tmp_path / "videos", tmp_path / "out"
    fates = {"a/crash": KILLS_WORKER, "a/error": FAILS, "a/lost": LOSES_TRACK, "b/short": 9, "b/$x$ 视频; 1": GOOD}
    for name, count in fates.items():
        film(videos / f"{name}.MP4", count)
    film(videos / "b/edited.mp4", 20, 20)
    put(videos / "b/broken.mp4", (FIXTURES / "videos" / "truncated_faststart.mp4").read_bytes())
    assert annotate(out, videos, *vipe, "--workers", "2", "--json") == 0
    assert verdicts(out) == {
        **dict.fromkeys(("crash", "error"), ("failed", "crashed")),
        "lost": ("rejected", "non-finite poses"),
        "short": ("rejected", "too short"),
        "edited": ("rejected", "scene cuts"),
        "broken": ("failed", "bad input"),
        "$x$ 视频; 1": ("accepted", "posed"),
    }
    printed = capsys.readouterr()
    assert "CUDA out of memory" in printed.err and "broken.mp4 is truncated" in printed.err
    assert json.loads(printed.out)["sources"] == {
        "a": {"accepted": 0, "rejected": 1, "failed": 2},
        "b": {"accepted": 1, "rejected": 2, "failed": 1},
    }
    assert (out / "contact-sheet.png").read_bytes().startswith(b"\x89PNG")

    (row,) = lines(out / "manifest.jsonl")
    clip = read_posed_clip(out / row["video"], out / row["poses"])
    assert clip.frame_indices.tolist() == [0, 1, 2, 3, 5, 6, 7, 8, 9] and not clip.is_metric
    np.testing.assert_allclose(clip.trajectory().positions[:, 0], clip.frame_indices)


@pytest.mark.slow
def test_a_hung_engine_is_ended_and_tried_again_only_on_request(tmp_path, vipe):
    arguments = tmp_path / "out", film(tmp_path / "hang.mp4", HANGS), *vipe
    annotate(*arguments, "--timeout", "5")
    assert verdicts(tmp_path / "out") == {"hang": ("failed", "timed out")}
    for _, pid in calls(tmp_path):
        wait_until(lambda pid=pid: has_ended(pid))
    (tmp_path / "mended").touch()
    annotate(*arguments)
    assert verdicts(tmp_path / "out") == {"hang": ("failed", "timed out")}
    annotate(*arguments, "--retry-failed")
    assert verdicts(tmp_path / "out") == {"hang": ("accepted", "posed")}


def test_a_killed_run_leaves_no_process_and_resumes_inside_a_clip(tmp_path, vipe, in_process):
    film(tmp_path / "videos/1.mp4", GOOD)
    film(tmp_path / "videos/2.mp4", 20, HANGS)
    arguments = [tmp_path / "videos", *vipe, "--keep-shots"]
    command = [Path(sys.executable).with_name("cambrian-p"), "annotate", "--out", tmp_path / "out", *arguments]
    with subprocess.Popen(command) as run:
        wait_until(lambda: len(calls(tmp_path)) == 3 or run.poll() is not None)
        children = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    wait_until(lambda: all(has_ended(child.pid) for child in children))
    put(tmp_path / "out/clips/.77.2-cut-short.json", "{")

    (tmp_path / "mended").touch()
    assert annotate(tmp_path / "out", *arguments) == 0
    assert [count for count, _ in calls(tmp_path)] == [GOOD, 20, HANGS, HANGS]
    starts = [
        Trajectory.load(tmp_path / "out" / row["poses"]).frame_indices[0]
        for row in lines(tmp_path / "out/manifest.jsonl")
    ]
    assert starts == [0, 0, 20]


def test_shards_share_the_work_and_give_the_files_of_one_run(tmp_path, vipe, in_process, capsys):
    for name in ("a/x", "b/x", "b/y"):
        film(tmp_path / f"videos/{name}.mp4", GOOD)
    annotate(tmp_path / "shards", tmp_path / "videos", *vipe, "--shard", "2/2")
    assert "2 clips are left" in capsys.readouterr().out
    annotate(tmp_path / "shards", tmp_path / "videos", *vipe, "--shard", "1/2")
    assert len(calls(tmp_path)) == 3
    annotate(tmp_path / "whole", tmp_path / "videos", *vipe)
    for name in ("manifest.jsonl", "verdicts.jsonl", "summary.json"):
        assert (tmp_path / "shards" / name).read_text() == (tmp_path / "whole" / name).read_text()
    assert trainable(tmp_path / "shards") == {"pose-only": 3}
    assert trainable(tmp_path / "shards", exclude_sources=["b"]) == {"pose-only": 1}


def test_a_qa_manifest_keeps_every_row_and_each_clip_is_posed_once(tmp_path, vipe, in_process):
    data, out = tmp_path / "data", tmp_path / "out"
    film(data / "web/good.mp4", GOOD)
    film(data / "web/edited.mp4", 20, 20)
    put(data / "still.png", np.zeros((8, 8, 3), np.uint8))
    put(data / "true.tum", np.tile([0, 0, 0, 0, 0, 0, 0, 1], (GOOD, 1)))
    turns = [{"from": "human", "value": "<image>\nWhat?"}, {"from": "gpt", "value": "Red."}]
    rows = [
        {"video": "web/good.mp4", "messages": QA, "is_metric": True, "pose_convention": "camera_from_world"},
        {"Video": "web\\good.mp4", "conversations": turns},
        {"video": "web/edited.mp4", "messages": QA},
        {"video": "web/edited.mp4", "start": 2.0, "messages": QA},
        {"video": "web/good.mp4", "poses": "true.tum", "is_metric": True, "messages": QA},
        {"image": "still.png", "messages": QA},
        {"messages": QA},
    ]
    assert annotate(out, put(data / "qa.jsonl", [row | {"id": n} for n, row in enumerate(rows)]), *vipe) == 0
    written = lines(out / "manifest.jsonl")
    assert [row["id"] for row in written] == list(range(7)) and written[1]["conversations"] == turns
    assert [row.get("is_metric") for row in written] == [False, False, None, False, True, None, None]
    assert "pose_convention" not in written[0] and written[4]["poses"] == "../data/true.tum"
    assert Trajectory.load(out / written[3]["poses"]).frame_indices[[0, -1]].tolist() == [20, 39]
    assert [count for count, _ in calls(tmp_path)] == [GOOD, 20]
    assert trainable(out) == {"joint": 4, "QA-only video": 1, "image-only": 1, "text-only": 1}
    assert trainable(out, sources=["web"]) == {"joint": 4, "QA-only video": 1}


def test_a_long_shot_goes_in_pieces_and_each_gets_its_own_row(tmp_path, vipe, in_process, monkeypatch):
    monkeypatch.setattr(stages, "MAX_FRAMES", 20)
    film(tmp_path / "long.mp4", 45)
    annotate(tmp_path / "out", put(tmp_path / "qa.jsonl", [{"video": "long.mp4", "messages": QA}]), *vipe)
    rows = lines(tmp_path / "out/manifest.jsonl")
    paths = [Trajectory.load(tmp_path / "out" / row["poses"]) for row in rows]
    assert [path.frame_indices[[0, -1]].tolist() for path in paths] == [[0, 14], [15, 29], [30, 44]]
    assert ["messages" in row for row in rows] == [True, False, False]


def test_later_runs_add_videos_and_never_keep_the_poses_of_a_changed_one(tmp_path, vipe, in_process):
    first, second, out = film(tmp_path / "first.mp4", GOOD), film(tmp_path / "second.mp4", GOOD), tmp_path / "out"
    annotate(out, first, *vipe)
    annotate(out, second, *vipe)
    assert len(lines(out / "manifest.jsonl")) == 2
    film(first, 20)
    annotate(out, second, *vipe)
    assert [row["video"] for row in lines(out / "manifest.jsonl")] == ["../second.mp4"]
    annotate(out, first, second, *vipe)
    assert [count for count, _ in calls(tmp_path)] == [GOOD, GOOD, 20]


@pytest.mark.parametrize("is_older", [False, True])
def test_later_runs_keep_earlier_questions_even_if_their_videos_move(tmp_path, vipe, in_process, capsys, is_older):
    def rows():
        return [(row["video"], "messages" in row, "poses" in row) for row in lines(out / "manifest.jsonl")]

    out, row = tmp_path / "out", {"video": "old/a.mp4", "messages": QA}
    film(tmp_path / "old/a.mp4", GOOD)
    annotate(out, put(tmp_path / "qa.jsonl", [row, row | {"messages": QA * 2}]), *vipe)
    if is_older:  # such a folder has no `rows`, and shorter fingerprints
        shutil.rmtree(out / "rows")
        (file,) = out.glob("clips/*.json")
        put(file, json.loads(file.read_text()) | {"fingerprint": _older_fingerprint(tmp_path / "old/a.mp4")})
    earlier, added = [("../old/a.mp4", True, True)] * 2, ("../b.mp4", False, True)
    for inputs in (film(tmp_path / "b.mp4", 20), tmp_path / "qa.jsonl"):
        annotate(out, inputs, *vipe)
        assert rows() == [*earlier, added]
    assert len(calls(tmp_path)) == 2

    (tmp_path / "old").rename(tmp_path / "new")
    for inputs in (tmp_path / "qa.jsonl", tmp_path / "b.mp4"):
        annotate(out, inputs, *vipe)
        assert rows() == [*earlier, added]
    assert "1 earlier videos are gone" in capsys.readouterr().out
    annotate(out, tmp_path / "new", *vipe)
    assert rows()[:2] == [("../new/a.mp4", True, True)] * 2
    assert not list(bad_rows(json.loads(one["row"]) for one in load_mixture(dataset_settings([str(out)]), 0).table))


def test_an_edited_manifest_replaces_its_own_rows(tmp_path, vipe, in_process):
    film(tmp_path / "a.mp4", GOOD)
    for name, turns in (("first", QA), ("second", QA * 2), ("first", QA * 3)):
        annotate(tmp_path / "out", put(tmp_path / f"{name}.jsonl", [{"video": "a.mp4", "messages": turns}]), *vipe)
    assert [row["messages"] for row in lines(tmp_path / "out/manifest.jsonl")] == [QA * 3, QA * 2]


def test_a_preview_hides_no_frames_and_a_changed_frame_is_noticed(tmp_path, vipe, in_process):
    film(tmp_path / "shot/preview.mp4", 5)
    for shade in (100, 101):
        for number in range(GOOD):
            Image.new("RGB", (64, 48), (shade, 0, 0)).save(tmp_path / f"shot/{number}.bmp")
        annotate(tmp_path / "out", tmp_path / "shot", *vipe, "--frame-rate", 10)
    assert verdicts(tmp_path / "out") == {"preview": ("rejected", "too short"), "shot": ("accepted", "posed")}
    assert len(calls(tmp_path)) == 2
    assert lines(tmp_path / "out/manifest.jsonl")[0]["frame_rate"] == 10


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        ("82,82,31,24", ("accepted", "posed")),
        ("50 50 32 24", ("rejected", "implausible focal length")),
        ("[82, 82, 24, 32]", ("failed", "bad input")),  # of the frame on its side
    ],
)
def test_known_intrinsics_must_fit_the_frames_and_vipes_own(tmp_path, vipe, in_process, given, verdict):
    annotate(tmp_path / "out", film(tmp_path / "clip.mp4", GOOD), *vipe, "--intrinsics", *given.split())
    assert verdicts(tmp_path / "out") == {"clip": verdict}
    for row in lines(tmp_path / "out/manifest.jsonl"):
        assert Trajectory.load(tmp_path / "out" / row["poses"]).intrinsics[0, 0].tolist() == [82, 0, 31]


@pytest.mark.parametrize(("yes", "reason"), [("blur", "screening: blur"), ("low parallax", "posed")])
def test_only_the_rejecting_questions_reject(tmp_path, vipe, in_process, monkeypatch, yes, reason):
    scores = dict.fromkeys(QUESTIONS, 0.1) | {yes: 0.9}
    monkeypatch.setattr("cambrian_p.commands.annotate._screener", lambda _: lambda frames: scores)
    annotate(tmp_path / "out", film(tmp_path / "clip.mp4", GOOD), *vipe)
    (record,) = lines(tmp_path / "out/verdicts.jsonl")
    assert record["reason"] == reason and record["parts"][0]["screening"] == scores
    assert len(calls(tmp_path)) == (reason == "posed")


def test_a_mistake_is_named_before_anything_is_written(tmp_path, vipe, in_process, capsys):
    video, out = film(tmp_path / "clip.mp4", GOOD), tmp_path / "out"
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ([tmp_path / "absent.mp4", *vipe], "absent.mp4: no such video"),
        ([tmp_path / "empty", *vipe], "holds no videos"),
        ([put(tmp_path / "qa.jsonl", '\n{"video": '), *vipe], "qa.jsonl, line 2: not valid JSON"),
        ([video, *vipe, "--intrinsics", "1", "2"], "Bad intrinsics"),
        ([video, *vipe, "--vipe-command", tmp_path / "absent"], "no such program"),
        ([video, *vipe, "--screen", "nano"], "--screen none"),
    ]:
        assert annotate(out, *arguments) == 1
        assert message in capsys.readouterr().err and not out.exists()

    mine = put(tmp_path / "mine/manifest.jsonl", "precious")
    assert annotate(mine.parent, video, *vipe) == 1 and mine.read_text() == "precious"
    annotate(out, video, *vipe)
    assert annotate(out, video, *vipe, "--fps", "5") == 1
    assert "annotated with --fps 10" in capsys.readouterr().err


@pytest.mark.slow
def test_real_videos(real_data, tmp_path):
    videos, out = real_data / "videos", tmp_path / "out"
    walk = read_posed_clip(videos / "indoor_walkthrough_hololens.mp4", real_data / "hololens/000/poses.txt")
    rows = [{"video": walk.frames.name, "end_frame": 99}, {"video": str(videos / "bikes_scene_cuts.mp4")}]
    assert annotate(out, put(tmp_path / "clips.jsonl", rows), "--screen", "none", "--workers", "1") == 0
    assert [record["cuts"] for record in lines(out / "verdicts.jsonl")] == [[30, 76, 137, 187, 242], []]
    (row,) = lines(out / "manifest.jsonl")
    path = Trajectory.load(out / row["poses"])
    assert len(path) >= 80 and relative_ate(walk.trajectory(), path) < 0.05
