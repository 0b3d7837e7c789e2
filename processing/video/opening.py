"""Opening a video in any of the forms that people have one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..files.suffixes import IMAGE_SUFFIXES
from .decoding import open_video_file
from .images import ImageInput, is_animation, open_image
from .sampling import frames_between, spread_frames
from .sources import Animation, DecordFrames, FrameSource, ImageSequence

# An open `decord.VideoReader` does too.
VideoInput = str | os.PathLike[str] | FrameSource | np.ndarray | Sequence[ImageInput]


class TimeRange(TypedDict, total=False):
    """The options of `open_video`."""

    start: float | None
    end: float | None
    frame_rate: float | None


@dataclass(frozen=True)
class Video:
    frames: np.ndarray  # (frames, height, width, 3), uint8, upright
    indices: np.ndarray  # positions in the source
    timestamps: np.ndarray  # seconds


def open_video(
    video: VideoInput, start: float | None = None, end: float | None = None, frame_rate: float | None = None
) -> FrameSource:
    """A file, a folder of frames, an array `(frames, height, width, 3)`, a list of images or a decord reader.

    Args:
        start, end: Use only the frames that show between these times, in seconds from the first frame.
        frame_rate: Frames a second, for pictures that have no times of their own.
    """
    source = _open(video)
    if frame_rate is not None:
        source = source.at_rate(frame_rate)
    if start is None and end is None:
        return source
    source.require_clock("a start or an end")
    return source.between(*frames_between(source, start, end))


def _open(video: VideoInput) -> FrameSource:
    if isinstance(video, FrameSource):
        return video
    if isinstance(video, str | os.PathLike):
        path = Path(video).expanduser()
        if path.is_dir():
            return ImageSequence.from_folder(path)
        if not path.is_file():
            fix = "download it first" if "://" in str(video) else "check the path"
            raise FileNotFoundError(f"{video}: no such video file or folder; {fix}.")
        if path.suffix.lower() not in IMAGE_SUFFIXES:
            return open_video_file(path)
        with open_image(path) as image:
            return Animation(path) if is_animation(image) else ImageSequence([path], str(path))
    if hasattr(video, "get_batch"):
        return DecordFrames(video)
    if isinstance(video, list | tuple) or getattr(video, "ndim", 0) == 4:
        return ImageSequence(video, "The video")
    raise ValueError(
        f"Cannot read a video from {type(video).__name__} {getattr(video, 'shape', '')}; give a path, a list of images "
        "or an array (frames, height, width, 3)."
    )


def read_video(
    path: VideoInput, num_frames: int | None = None, indices: ArrayLike | None = None, **times: Unpack[TimeRange]
) -> Video:
    """Read `num_frames` evenly spread frames, or those at `indices`, or all. A short clip gives each frame once.

    `open_video` describes the other arguments.
    """
    if indices is not None and (num_frames, times.get("start"), times.get("end")) != (None, None, None):
        raise ValueError("Give indices, or else num_frames, start and end; not both.")
    source = open_video(path, **times)
    if indices is None:
        indices = spread_frames(source, len(source) if num_frames is None else num_frames)
    indices = source.checked(indices)
    frames = np.empty((len(indices), *source.size_hw, 3), np.uint8)

    def store(index: int, frame: np.ndarray) -> None:
        if frame.shape != frames.shape[1:]:
            raise ValueError(f"{source.name}: frame {index} has another size than frame 0; resize them alike.")
        for slot in np.flatnonzero(indices == index):
            frames[slot] = frame

    source.read(indices, store)
    return Video(frames, indices, source.timestamps[indices])
