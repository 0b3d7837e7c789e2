"""No command destroys what it did not write, and none leaves a fragment under a finished file's name."""

import json
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from test_pose_files import colmap_run

import samples
from cambrian_p import CambrianP, Trajectory
from cambrian_p.cli import main
from cambrian_p.processing.files.outputs import exclusive, new_folder
from cambrian_p.recipes.training.runs import LOCK_FILE
from footage import encode
from samples import C2W, PIXELS, put
from tiny import frames

QA = [{"role": "user", "content": "Which way did the camera turn?"}, {"role": "assistant", "content": "Left."}]
POSE = "pose walk.mp4 --no-refine --frames 4"
EVAL = "eval qa m.jsonl --model nano --max-new-tokens 1"
TRAIN = "train smolvlm2-cpu --model_name_or_path nano --datasets m.jsonl --max_steps 1 --dataloader_num_workers 0"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.copy_video(tmp_path / "walk.mp4")
    put(tmp_path / "walk.tum", samples.tum_rows())
    put(tmp_path / "m.jsonl", [{"video": "walk.mp4", "poses": "walk.tum", "messages": QA}] * 2)
    return tmp_path


def command(text):
    return main(text.split())


def contents(folder=Path()):
    return {str(file): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("words", "theirs"),
    [
        (f"{POSE} --out walk.tum", None),
        (f"{POSE} --out notes.txt", "notes.txt"),
        (f"{POSE} --out truth.kitti", "truth.kitti"),
        (f"{POSE} --out transforms.json", "transforms.json"),
        (f"{POSE} --out sparse", "sparse/points3D.txt"),
        (f"{POSE} --out walk.mp4/path.tum", None),
        (f"{POSE} --plot photo.png", "photo.png"),
        ("ask walk.mp4 Where? --model nano --poses config.json", "config.json"),
        (f"{EVAL} --out m.jsonl", None),
        (f"{EVAL} --out config.json", "config.json"),
        ("eval pose any m.jsonl --model nano --out photo.json", "photo.png"),
        ("eval trajectory walk.tum walk.tum --plot photo.png", "photo.png"),
        ("data show m.jsonl --model nano", "sample.png"),
        ("data import . --out m.jsonl", None),
        ("data synthesize --out . --rooms 1", "train-room-0.json"),
        ("demo --out .", None),
        ("annotate walk.mp4 --out . --screen none", "summary.json"),
        ("annotate walk.mp4 --out . --screen none", "clips/a.json"),
        ("export nano --out mine", "mine/notes.txt"),
        *((f"{TRAIN} --output_dir .", name) for name in ("README.md", "prompts.py", "recipe.yaml", "config.json")),
    ],
)
def test_a_users_file_is_refused_before_any_work(folder, monkeypatch, capsys, words, theirs):
    monkeypatch.setattr(CambrianP, "from_pretrained", pytest.fail)
    if theirs:
        put(folder / theirs, "{}")
    before = contents()
    assert command(words) == 1
    assert contents() == before
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("out", "plot"),
    [
        *(("a.tum", "a.png"), ("a.kitti", "a.jpg"), ("a.json", "a.svg"), ("a.npz", "a.pdf"), ("a.glb", "a.png")),
        *(("transforms.json", "a.png"), ("sparse", "a.png")),
    ],
)
def test_a_command_replaces_its_own_earlier_output(out, plot):
    assert [command(f"{POSE} --out {out} --plot {plot}") for _ in range(2)] == [0, 0]


def test_a_plot_is_not_put_among_the_frames(folder, capsys):
    put(folder / "frames/0.png", PIXELS[0])
    assert command("pose frames --plot frames/path.png") == 1
    assert "one of the frames" in capsys.readouterr().err


def test_saving_from_python_spares_a_colmap_model_and_a_users_modules(folder):
    colmap_run(folder / "sparse", range(5))
    put(folder / "code/prompts.py", "mine")
    before = contents()
    with pytest.raises(FileExistsError, match="did not write"):
        Trajectory(C2W, size_hw=(64, 96)).save("sparse")
    with pytest.raises(FileExistsError, match=r"prompts\.py"):
        CambrianP.from_pretrained("nano").save_pretrained("code")
    assert contents() == before


@pytest.mark.parametrize("suffix", [".kitti", ""])
def test_segments_spare_another_videos_file_and_none_goes_stale(folder, capsys, suffix):
    encode(folder / "cut.mp4", frames(3, size_hw=(2, 2)).repeat(20, 0).repeat(32, 1).repeat(48, 2))
    cut = "pose cut.mp4 --no-refine --fps 5 --out"
    assert command(f"{POSE} --out theirs-2{suffix}") == 0
    before = contents()
    assert command(f"{cut} theirs{suffix}") == 1
    assert contents() == before
    assert f"would replace theirs-2{suffix}" in capsys.readouterr().err
    assert command(f"{POSE} --out theirs{suffix}") == 0
    assert before.items() <= contents().items()

    assert [command(f"{cut} path{suffix}") for _ in range(2)] == [0, 0]
    assert len(list(folder.glob("path*"))) == 3
    assert command(f"{POSE} --out path{suffix}") == 0
    assert [file.name for file in folder.glob("path*")] == [f"path{suffix}"]


def test_a_failed_pose_keeps_the_good_file_and_names_its_fragment(monkeypatch, capsys):
    assert command(f"{POSE} --out path.tum") == 0
    good, whole = Path("path.tum").read_bytes(), CambrianP.iter_poses

    def failing(*args, **kwargs):
        yield next(whole(*args, **kwargs))[:2]
        raise ValueError("frame 9 cannot be decoded")

    with monkeypatch.context() as patch:
        patch.setattr(CambrianP, "iter_poses", failing)
        assert command(f"{POSE} --out path.tum") == 1
    assert Path("path.tum").read_bytes() == good
    assert len(Trajectory.load("path.unfinished.tum")) == 2
    assert "path.unfinished.tum" in capsys.readouterr().err
    assert command(f"{POSE} --out path.tum") == 0
    assert not Path("path.unfinished.tum").exists()


def test_results_of_other_runs_get_other_names(folder, checkpoints, capsys):
    shutil.copytree(checkpoints["smolvlm"], "e1/checkpoint-40")
    shutil.copytree(checkpoints["qwen3_vl"], "e2/checkpoint-40")
    put(folder / "b/m.jsonl", [{"video": "../walk.mp4", "messages": QA}])
    first = f"{EVAL} --model e1/checkpoint-40"
    runs = [first, first.replace("e1", "e2"), first.replace("m.jsonl", "b/m.jsonl"), f"{first} --limit 1"]
    assert [command(words) for words in runs * 2] == [0] * 8
    results = [json.loads(file.read_text()) for file in Path("results").glob("*.json")]
    assert sorted(one["questions"] for one in results) == [1, 1, 2, 2]
    assert command(f"{first} --limit 1 --out results/checkpoint-40-m.json") == 1
    assert "more questions" in capsys.readouterr().err


def test_two_trainings_cannot_share_a_folder(folder, capsys):
    with exclusive(folder / "run" / LOCK_FILE, folder / "run"):
        assert command(f"{TRAIN} --output_dir run") == 1
    assert "Another run is writing run" in capsys.readouterr().err


@contextmanager
def files_up_to(num_bytes):
    """As on a full disk, a write then fails in the middle."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (num_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(
    ("words", "num_bytes"),
    [("export nano --out out", 10**6), *((f"{TRAIN} --output_dir out", size) for size in (10**6, 4 * 10**6))],
)
def test_a_full_disk_is_one_line(capsys, words, num_bytes):
    with files_up_to(num_bytes):
        assert command(words) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("cambrian-p: ")
    assert command(words) == 0


def test_what_a_killed_export_leaves_is_visible_and_the_next_one_clears_it(folder):
    before = set(folder.iterdir())
    with pytest.raises(KeyboardInterrupt), new_folder(Path("out")) as content:
        put(content / "half.safetensors", "half")
        (left,) = set(folder.iterdir()) - before
        with pytest.raises(FileExistsError, match="Another run"), new_folder(Path("out")):
            pass
        shutil.copytree(left, "at-the-kill")
        raise KeyboardInterrupt
    assert left.name == "out.unfinished"
    Path("at-the-kill").rename(left)
    assert command("export nano --out out") == 0
    assert set(folder.iterdir()) - before == {folder / "out"}
    assert not Path("out/half.safetensors").exists()
    assert np.isfinite(CambrianP.from_pretrained("out").poses("walk.mp4", 2, refine=False).positions).all()
