"""The released architecture against the machine's ceiling. Each job has a process of its own, for its peak memory.

python benchmarks/workload.py [--shape W|7B|tiny] [JOB ...]
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from shapes import SHAPES, Shape
from timing import DEVICE, Clock, peak_memory, race, row, sample_video
from transformers import PrinterCallback

from cambrian_p import CambrianP, read_video
from cambrian_p.commands.options import quieten
from cambrian_p.processing.datasets.rooms.room import Room

QUESTIONS = [f"How far is the {number}th thing from the door?" for number in range(4, 12)]


def ceiling(shape: Shape) -> float:
    """FLOP a second, at best, of a large bfloat16 matrix product."""
    side = 256 if shape.name == "tiny" else 8192 if DEVICE == "cuda" else 4096
    matrix = torch.randn(side, side, dtype=torch.bfloat16, device=DEVICE)
    return 2 * side**3 / min(race(*[partial(torch.mm, matrix, other) for other in (matrix, matrix.T) * 4], rounds=1))


def clip(shape: Shape) -> Path:
    return sample_video((48, 64) if shape.name == "tiny" else (480, 640), 20)


def inference(shape: Shape, **options) -> None:
    model = CambrianP.from_pretrained(shape.folder(), device=DEVICE, **options)
    frames, limit = read_video(clip(shape), shape.frames).frames, ceiling(shape)
    label = ", ".join([shape.name, *("compiled" if key == "compile" else value for key, value in options.items())])

    def streamed() -> None:
        stream = model.stream(refine=False)
        for frame in frames:
            stream.push(frame)

    offline = partial(model.poses, frames, refine=False)
    asked = partial(model.ask, frames, QUESTIONS[:5], max_new_tokens=8, min_new_tokens=8)
    (first,), memory = race(offline, rounds=1), peak_memory()
    whole, by_frame, answers = race(offline, streamed, asked, rounds=3 if options else 5)
    share = f"**{shape.flop / whole / limit:.0%}** of the ceiling, {limit / 1e9:,.0f} GFLOP/s"
    row(f"{label}: poses, offline", f"{whole:.2f} s (the first call {first:.1f} s), {memory}", share)
    row(
        f"{label}: poses, streamed",
        f"{1000 * by_frame / len(frames):.0f} ms a frame",
        f"**{by_frame / whole:.2f}** times offline",
    )
    row(f"{label}: five questions, 8 tokens each", f"{answers:.2f} s", f"**{answers / whole:.2f}** times offline")


def steps(shape: Shape, questions: int = 1, **settings) -> Clock:
    from datasets import Dataset  # here, so that it does not count toward the memory of inference

    from cambrian_p import CambrianPTrainer, CambrianPTrainingConfig

    with tempfile.TemporaryDirectory() as folder:
        video = clip(shape).resolve()
        Room("test", 1, seconds=20).posed.trajectory().save(poses := Path(folder, "poses.tum"))
        posed = {"video": str(video), "poses": str(poses), "is_metric": True}
        turns = ([{"role": "user", "content": q}, {"role": "assistant", "content": "2.5"}] for q in QUESTIONS)
        rows = Dataset.from_list([posed | {"messages": messages} for messages in turns])
        settings |= {"max_steps": 4, "save_strategy": "no", "disable_tqdm": True, "interleave_ratio": 0, "bf16": True}
        args, clock = CambrianPTrainingConfig(folder, questions_per_video=questions, **settings), Clock()
        trainer = CambrianPTrainer(shape.folder(), args, rows, callbacks=[clock])
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return clock


def training(shape: Shape, dtype: str | None) -> None:
    limit, clock = ceiling(shape), steps(shape, dtype=dtype)
    seconds, precision = clock.step_time(), "all in bfloat16" if dtype else "float32 master weights (the default)"
    share = f"**{3 * shape.flop / seconds / limit:.0%}** of the ceiling, counting three forward passes"
    row(f"{shape.name}: a joint step, {precision}", f"{seconds:.1f} s, {peak_memory()}", share)
    if dtype:
        shared, apart = steps(shape, 8, dtype=dtype).step_time(), 8 * seconds - 7 * clock.update_time()
        row(
            f"{shape.name}: a step on 8 questions about one video",
            f"{shared:.1f} s",
            f"**{apart / shared:.1f}x** separate rows",
        )


def lora(shape: Shape, frames: int) -> None:
    seconds = steps(shape, use_peft=True, num_frames=frames, feature_cache_gb=0).step_time()
    row(f"{shape.name}: a LoRA step on {frames} frames", f"{seconds:.2f} s, {peak_memory()}")


def jobs(shape: Shape) -> dict[str, partial]:
    found = {"inference": partial(inference), "int8": partial(inference, quantize="int8")}
    found["compiled"] = partial(inference, compile=True)
    if shape.name != "7B":  # whose optimiser states no single GPU holds
        found |= {"bfloat16": partial(training, dtype="bfloat16"), "float32": partial(training, dtype=None)}
    return found | {f"lora-{frames}": partial(lora, frames=frames) for frames in shape.lora_frames}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*")
    parser.add_argument("--shape", choices=SHAPES, default="7B" if DEVICE == "cuda" else "W")
    args = parser.parse_args()
    shape = SHAPES[args.shape]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), quieten, max_tasks_per_child=1) as pool:
        for job in [prepare, *(jobs(shape)[name] for name in args.jobs or jobs(shape))]:
            pool.submit(job, shape).result()


def prepare(shape: Shape) -> None:
    shape.folder(), clip(shape)


if __name__ == "__main__":
    main()
