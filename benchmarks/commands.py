"""Each command, from its start to its exit. The model is nano, so the time around it shows."""

import tempfile
from functools import partial
from pathlib import Path

from timing import looped_video, measure_command, report, row, sample_video

from cambrian_p.processing.datasets.rooms.room import Room

QUESTION = "Which way did the camera turn?"
HOUR = looped_video((240, 320), 3600).resolve()
scratch = tempfile.TemporaryDirectory()
measure = partial(measure_command, cwd=scratch.name)


def timed(name: str, *commands: list) -> None:
    row(name, "; ".join(f"{seconds:.1f} s, {memory}" for seconds, memory in (measure(*one) for one in commands)))


short, nano = sample_video((240, 320), 2).resolve(), ["--model", "nano"]
timed("`--help`", ["--help"])
timed(
    "`ask` on 1 frame of 2 s; 128 of an hour, at 240p",
    *(["ask", video, QUESTION, *nano, "--frames", count] for video, count in ((short, 1), (HOUR, 128))),
)
videos = (looped_video((480, 640), seconds).resolve() for seconds in (40, 400))
timed(
    "`pose --all-frames --stream --no-refine` on 1,200; 12,000 frames at 480p",
    *(["pose", video, *nano, "--all-frames", "--stream", "--no-refine", "--out", "path.tum"] for video in videos),
)
timed(
    "`data synthesize`, 2; 20 rooms", *(["data", "synthesize", "--out", count, "--rooms", count] for count in (2, 20))
)
timed(
    "`data check` on 20 rooms; `data show`",
    ["data", "check", "20/manifest.jsonl"],
    ["data", "show", "20/manifest.jsonl", *nano],
)
timed(
    "`eval qa` on 2; 20 rooms",
    *(["eval", "qa", f"{count}/manifest.jsonl", *nano, "--out", f"{count}.json"] for count in (2, 20)),
)
timed(
    "`eval pose --no-refine` on 2; 20 rooms",
    *(["eval", "pose", "any", count, *nano, "--no-refine"] for count in (2, 20)),
)
timed(
    "`train nano` for 2 steps; `export`",
    ["train", "nano", "--max_steps", 2, "--output_dir", "run"],
    ["export", "run", "--out", "model"],
)
for seconds in (2, 2000):
    for seed in range(2):
        Room("test", seed, seconds=seconds, fps=50).posed.trajectory().save(Path(scratch.name, f"{seed}.tum"))
    ours = measure("eval", "trajectory", "0.tum", "1.tum")[0]
    theirs = sum(measure("tum", "0.tum", "1.tum", "-as", program=name)[0] for name in ("evo_ape", "evo_rpe"))
    report(f"`eval trajectory` on {50 * seconds:,} poses", ours, "`evo_ape` and `evo_rpe`", theirs)
