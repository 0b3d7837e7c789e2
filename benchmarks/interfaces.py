"""A conversation, a batch, a live pipe, the server and the page, each through its real interface.

python benchmarks/interfaces.py [conversation | batch | live | server | page ...]
"""

import base64
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
from openai import OpenAI
from timing import SMOLVLM, measure_command, row, sample_video

from cambrian_p import CambrianP
from cambrian_p.processing.datasets.rooms.export import write_video
from cambrian_p.processing.datasets.rooms.room import Room

TURN = "Which way did the camera turn?"
MESSAGES = ("What room is this?", "What is on the floor?", "What colour is it?")
COMMAND = sys.executable, "-m", "cambrian_p"
scratch = tempfile.TemporaryDirectory()


def seconds_of(job, *args, **options) -> float:
    start = time.perf_counter()
    job(*args, **options)
    return time.perf_counter() - start


def rooms(count: int) -> list[Path]:
    videos = [Path(scratch.name, f"rooms-{count}", f"{seed}.mp4") for seed in range(count)]
    for seed, video in enumerate(videos):
        write_video(Room("test", seed), video)
    return videos


@contextmanager
def started(*words: str) -> Iterator[str]:
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def conversation() -> None:
    model, video = CambrianP.from_pretrained(SMOLVLM), sample_video((480, 640), 20)
    model.ask(video, TURN, 4, 8)  # the first call prepares the kernels
    watched = model.watch(video, 4)
    ours = sum(seconds_of(watched.chat, message, 8) for message in MESSAGES)
    opening = [{"type": "video", "video": video, "num_frames": 4}, {"type": "text", "text": MESSAGES[0]}]
    turns = [{"role": "user", "content": opening}, *watched.history[1:]]
    anew = sum(seconds_of(model.chat, turns[:length], 8) for length in (1, 3, 5))
    row(
        "SmolVLM2: a conversation of three turns, 4 frames",
        f"{ours:.1f} s",
        f"**{anew / ours:.1f}x** encoding each turn",
    )


def batch() -> None:
    videos, out = rooms(50), Path(scratch.name, "answers")
    ours, _ = measure_command("batch", videos[0].parent, "--out", out, "--question", TURN, "--model", "nano")
    loop = sum(measure_command("ask", video, TURN, "--model", "nano")[0] for video in videos)
    row("`batch` on 50 videos of 1.4 s, with `nano`", f"{ours:.1f} s", f"**{loop / ours:.0f}x** a loop over `ask`")


def live() -> None:
    video, out = Path(scratch.name, "minute.ts"), Path(scratch.name, "live.tum")  # a format that a pipe can carry
    write_video(Room("test", 1, (480, 640), 60), video)
    offline, _ = measure_command("pose", video, "--out", out)
    with video.open("rb") as file:
        ours = seconds_of(subprocess.run, [*COMMAND, "pose", "-", "--out", out], stdin=file, check=True)
    beside = f"**{offline / ours:.1f}x** `pose` offline; **{60 / ours:.1f}x** real time"
    row("`pose -` on a minute at 480p and 30 fps, start-up included", f"{ours:.0f} s", beside)


def server() -> None:
    with started("serve", "--model", SMOLVLM, "--port", "0", "--frames", "4") as address:
        client = OpenAI(base_url=address, api_key="unused")

        def ask(video: Path, question: str) -> None:
            url = "data:video/mp4;base64," + base64.b64encode(video.read_bytes()).decode()
            content = [{"type": "video_url", "video_url": {"url": url}}, {"type": "text", "text": question}]
            client.chat.completions.create(model="", messages=[{"role": "user", "content": content}], max_tokens=8)

        warm_up, video = rooms(2)
        ask(warm_up, TURN)
        first, again = (seconds_of(ask, video, message) for message in MESSAGES[:2])
        with ThreadPoolExecutor(20) as clients:
            twenty = seconds_of(lambda: list(clients.map(ask, [video] * 20, [TURN] * 20)))
    ours = f"{again:.1f} s; twenty clients at once {twenty:.0f} s"
    row("SmolVLM2: `serve`, 8 tokens on a video that it has seen", ours, f"**{first / again:.0f}x** a new video")


def page() -> None:
    """It makes the requests that the page's script does."""
    with started("app", "--model", "nano") as address, httpx.Client(base_url=address, timeout=600) as client:
        for _ in range(2):  # the first time, the sample is drawn and Numba's code is loaded
            start, times = time.perf_counter(), {}
            visit = "visits/" + client.put("visits/sample").json()["id"]
            client.post(f"{visit}/ask", json={"question": TURN})
            while len(times) < 2:
                time.sleep(0.05)
                state = client.get(visit).json()
                for name, job in (("answer", state["chat"][0]), ("path", state["path"])):
                    if job["status"] not in ("waiting", "running"):
                        times.setdefault(name, time.perf_counter() - start)
    row(
        "The page with `nano`, from the sample to its answer; to its path",
        "{answer:.1f} s; {path:.1f} s".format(**times),
    )


JOBS = {job.__name__: job for job in (conversation, batch, live, server, page)}
for name in sys.argv[1:] or JOBS:
    JOBS[name]()
