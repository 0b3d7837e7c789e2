"""Timing several ways of doing one job, in turns, so that a change in the machine's speed falls on all alike."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from cambrian_p.processing.rooms.export import write_video
from cambrian_p.processing.rooms.room import Room

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def race(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each job's median seconds."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, record in zip(jobs, times, strict=True):
            started = time.perf_counter()
            job()
            record.append(time.perf_counter() - started)
    return [median(record) for record in times]


def report(job: str, ours: float, peer: str, theirs: float) -> None:
    print(f"| {job} | {ours:.2f} s | {peer}, {theirs:.2f} s | {theirs / ours:.1f}x |", flush=True)


def sample_video(size_hw: tuple[int, int], seconds: int) -> Path:
    """H.264 with B-frames and a keyframe every 250 frames. It is kept for the next run."""
    path = Path(f"runs/benchmarks/{size_hw[0]}p-{seconds}s.mp4")
    if not path.exists():
        write_video(Room("test", 1, size_hw, seconds), path)
    return path
