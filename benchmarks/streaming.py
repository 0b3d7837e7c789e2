"""`cambrian-p pose --all-frames --stream` with the embedded model, at 480p: time and peak memory against length."""

import os
import subprocess
import sys
import time
from pathlib import Path

import av
from timing import sample_video

FRAMES = 1000


def looped(copies: int) -> Path:
    """One video's first frames, repeated without encoding them again."""
    source, path = sample_video((480, 640), 34), Path(f"runs/benchmarks/480p-{copies * FRAMES}-frames.mp4")
    with av.open(str(path), "w") as output:
        for copy in range(copies):
            with av.open(str(source)) as container:
                video = container.streams.video[0]
                stream = output.streams[0] if copy else output.add_stream_from_template(video)
                shift = int(copy * FRAMES / video.average_rate / video.time_base)
                for _, packet in zip(range(FRAMES), container.demux(video), strict=False):
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    output.mux(packet)
    return path


def measure(video: Path, *options: str) -> tuple[float, float]:
    command = [Path(sys.executable).with_name("cambrian-p"), "pose", video, "--model", "nano", *options]
    started = time.perf_counter()
    process = subprocess.Popen([*command, "--out", "runs/benchmarks/stream.tum"], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1e3


start_up = min(measure(looped(1), "--frames", "1")[0] for _ in range(2))
print(f"Start-up takes {start_up:.1f} s")
for copies in (1, 10):
    seconds, megabytes = measure(looped(copies), "--all-frames", "--stream")
    count = copies * FRAMES
    print(f"| {count:,} | {count / seconds:.0f} | {1000 * (seconds - start_up) / count:.1f} ms | {megabytes:.0f} MB |")
