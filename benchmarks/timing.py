"""Timing several ways of doing one job, in turns, so that a change in the machine's speed falls on all alike."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import av
import torch
from transformers import TrainerCallback

from cambrian_p.processing.datasets.rooms.export import write_video
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.processing.files.text import replacing

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
FOLDER = Path("runs/benchmarks")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# A child starts with its parent's peak memory, so a small process stands between.
WATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def measure_command(*command: object, program: str = "cambrian-p", cwd: str | None = None) -> tuple[float, str]:
    """Its seconds from start to exit, and the peak memory of its largest process."""
    words = [sys.executable, "-c", WATCH, Path(sys.executable).with_name(program), *map(str, command)]
    seconds, peak = map(float, subprocess.check_output(words, cwd=cwd).split())
    return seconds, f"{peak / 1e9:.2f} GB"


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def race(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each job's median seconds."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, record in zip(jobs, times, strict=True):
            started = now()
            job()
            record.append(now() - started)
    return [median(record) for record in times]


class Clock(TrainerCallback):
    """Times a trainer's steps after the first, loading included."""

    def __init__(self) -> None:
        self.updates: list[float] = []
        self.ends: list[float] = []

    def on_pre_optimizer_step(self, *args, **kwargs) -> None:
        self.updates.append(now())

    def on_step_end(self, *args, **kwargs) -> None:
        self.ends.append(now())

    def step_time(self) -> float:
        return median(later - earlier for earlier, later in zip(self.ends, self.ends[1:], strict=False))

    def update_time(self) -> float:
        return median(end - start for start, end in zip(self.updates[1:], self.ends[1:], strict=True))


def peak_memory() -> str:
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 1024 * resource.getrusage(0).ru_maxrss
    return f"{peak / 1e9:.2f} GB"


def row(job: str, ours: str, beside: str = "") -> None:
    print(f"| {job} | {ours} | {beside} |", flush=True)


def report(job: str, ours: float, peer: str, theirs: float) -> None:
    row(job, f"{ours:.2f} s", f"**{theirs / ours:.1f}x** {peer}")


def sample_video(size_hw: tuple[int, int], seconds: int) -> Path:
    """H.264 with B-frames and a keyframe every 250 frames. It is kept for the next run."""
    path = FOLDER / f"{size_hw[0]}p-{seconds}s.mp4"
    if not path.exists():
        write_video(Room("test", 1, size_hw, seconds), path)
    return path


def looped_video(size_hw: tuple[int, int], seconds: int, lap: Path | None = None) -> Path:
    """A long video, from 20 seconds repeated without encoding them again."""
    lap = lap or sample_video(size_hw, 20)
    path, frames = FOLDER / f"{lap.stem}-looped-to-{seconds}s.mp4", 600
    if path.exists():
        return path
    with replacing(path) as partial, av.open(str(partial), "w") as output:
        for copy in range(seconds // 20):
            with av.open(str(lap)) as container:
                video = container.streams.video[0]
                stream = output.streams[0] if copy else output.add_stream_from_template(video)
                shift = int(copy * (frames + 1) / video.average_rate / video.time_base)
                for packet in (packet for packet in container.demux(video) if packet.size):
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    output.mux(packet)
    return path
