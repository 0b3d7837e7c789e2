"""A batch gives what `ask` and `pose` give for each video, whatever else is in it and however it is run."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from test_training import launch

from cambrian_p import CambrianP, Trajectory, run_batch
from cambrian_p.cli import main
from footage import encode
from samples import put
from tiny import frames, user

QUESTIONS = ["Where is it?", "How many chairs are there?"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("videos/more").mkdir(parents=True)
    for seed, name in enumerate(("1.mp4", "10.mp4", "more/1.mp4")):
        encode(Path("videos", name), frames(6 + seed, seed))
    put(Path("videos/2.mp4"), "not a video")


@pytest.fixture
def options(checkpoints):
    return {"model": checkpoints["qwen3_vl"], "num_frames": 3, "max_new_tokens": 4}


def written(out="out"):
    return [json.loads(line) for line in Path(out, "results.jsonl").read_text().splitlines()]


def test_each_video_gets_its_own_answers_and_path_and_a_bad_one_its_error(options):
    results = run_batch("videos", "out", QUESTIONS, poses=True, refine=False, **options)
    assert results == written()
    assert [one["video"] for one in results[::2]] == ["1.mp4", "2.mp4", "10.mp4", "more/1.mp4"]
    model = CambrianP.from_pretrained(options["model"])
    for one in results:
        video = Path("videos", one["video"])
        if video.name == "2.mp4":
            assert "2.mp4" in one["error"] and one["answer"] is one["poses"] is None
            continue
        assert ([one["answer"]], one["error"]) == (model.ask(video, one["question"], 3, 4), None)
        found, expected = Trajectory.load(Path("out", one["poses"])), model.poses(video, refine=False)
        np.testing.assert_allclose(found.world_from_camera, expected.world_from_camera, atol=1e-6)


def test_a_manifests_rows_need_no_answers_and_fail_one_by_one(options):
    turns = [{"role": "user", "content": "<video>Where is it?"}, {"role": "assistant", "content": "Not shown to it."}]
    rows = [
        {"id": "a", "video": "videos/1.mp4", "question": QUESTIONS[0]},
        {"video": "videos/10.mp4", "messages": turns[:1], "end": 0.25},
        {"video": "videos/1.mp4", "messages": turns},
        {"video": "videos/1.mp4", "question": "far " * 100_000},
        {"video": "videos/1.mp4", "start_time": 3},
        {"video": "videos/more/1.mp4"},
    ]
    results = run_batch(put(Path("m.jsonl"), rows), "out", ["What?"], **options)
    model = CambrianP.from_pretrained(options["model"])
    assert [one["question"] for one in results[:5]] == [QUESTIONS[0], "What?", QUESTIONS[0], "What?", QUESTIONS[0]]
    assert results[0]["answer"] == results[4]["answer"] == model.ask("videos/1.mp4", QUESTIONS[0], 3, 4)[0]
    assert results[2]["answer"] == model.chat(
        user({"type": "video", "path": "videos/10.mp4", "end": 0.25}, QUESTIONS[0]), 4
    )
    assert "context holds" in results[5]["error"] and "m.jsonl, line 5: unknown key" in results[6]["error"]
    assert (results[0]["id"], results[7]["question"], results[7]["error"], len(results)) == ("a", "What?", None, 8)


def test_a_second_run_redoes_only_what_changed(options, monkeypatch):
    first = run_batch("videos", "out", QUESTIONS, poses=True, refine=False, **options)
    encode(Path("videos/2.mp4"), frames(5, 8))
    encode(Path("videos/10.mp4"), frames(5, 9))
    calls = []
    for name in ("chat_together", "poses"):
        real = getattr(CambrianP, name)
        monkeypatch.setattr(CambrianP, name, lambda *args, real=real, **more: (calls.append(1), real(*args, **more))[1])
    second = run_batch("videos", "out", QUESTIONS, poses=True, refine=False, **options)
    assert len(calls) == 4 and second[:2] == first[:2] and second[4]["poses"] != first[4]["poses"]
    assert second == run_batch("videos", "fresh", QUESTIONS, poses=True, refine=False, **options)


@pytest.mark.slow
def test_a_killed_run_goes_on_in_two_processes(options):
    for number in range(40):
        encode(Path(f"videos/more/{number}.mp4"), frames(4, number))
    words = ["batch", "videos", "--out", "out", "--model", str(options["model"]), "--question", *QUESTIONS]
    words += ["--frames", "3", "--max-new-tokens", "4"]
    with subprocess.Popen([sys.executable, "-m", "cambrian_p", *words]) as process:
        while process.poll() is None and not Path("out/results.log/process-0.jsonl").exists():
            time.sleep(0.01)
        process.kill()
    assert not Path("out/results.jsonl").exists()
    launch("ddp", "-m", "cambrian_p", *words)
    assert written() == run_batch("videos", "fresh", QUESTIONS, **options)
    assert Path("out/results.log/process-1.jsonl").exists()


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("videos --out out", "add --question or --poses"),
        ("none --out out --poses", "no such folder"),
        ("videos --out mine --poses", "results.jsonl exists already"),
    ],
)
def test_a_mistake_is_refused_before_the_model_loads(words, problem, capsys):
    put(Path("mine/results.jsonl"), "mine")
    assert main(["batch", *words.split(), "--model", "absent"]) == 1
    assert problem in capsys.readouterr().err and not Path("out").exists()
