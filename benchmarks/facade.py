"""Each method of `CambrianP` on a small and a large input. The model is nano, so the time around it shows."""

from functools import partial

from timing import looped_video, race, row, sample_video

from cambrian_p import CambrianP, read_video
from cambrian_p.processing.video.decoding import _indexed

QUESTION = "Which way did the camera turn?"
model = CambrianP.from_pretrained("nano")
INPUTS = {
    "1 frame of 2 s at 240p": (sample_video((240, 320), 2), 1),
    "32 of 2 s at 4K": (sample_video((2160, 3840), 2), 32),
    "128 of 1 min at 480p": (looped_video((480, 640), 60), 128),
}


def chat(video, count: int) -> None:
    content = [{"type": "video", "video": video, "num_frames": count}, {"type": "text", "text": QUESTION}]
    model.chat([{"role": "user", "content": content}], 4)


def stream(video, count: int) -> None:
    tracker = model.stream(refine=False)
    for frame in read_video(video, count).frames:
        tracker.push(frame)
    tracker.ask(QUESTION, 4)


def unopened(method, *arguments) -> None:
    _indexed.cache_clear()
    method(*arguments)


METHODS = {
    "ask": lambda video, count: model.ask(video, QUESTION, count, 4),
    "chat": chat,
    "poses(refine=False)": partial(model.poses, refine=False),
}
for name, method in (METHODS | {"stream": stream}).items():
    times = race(*(partial(unopened, method, *given) for given in INPUTS.values()))
    row(f"nano: `{name}` on {'; '.join(INPUTS)}", "; ".join(f"{seconds:.2f}" for seconds in times) + " s")
row("nano: `from_pretrained`", f"{race(partial(CambrianP.from_pretrained, 'nano'))[0]:.2f} s")
