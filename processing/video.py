"""Opening a video in any of the forms that people have one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .frames import IMAGE_SUFFIXES, DecordFrames, FrameSource, ImageSequence
from .sampling import uniform_indices
from .video_file import open_video_file


@dataclass(frozen=True)
class Video:
    frames: np.ndarray  # (frames, height, width, 3), uint8, upright
    indices: np.ndarray  # positions in the source
    timestamps: np.ndarray  # seconds


def open_video(video: Any) -> FrameSource:
    """A file, a folder of frames, an array `(frames, height, width, 3)`, a list of images or a decord reader."""
    if isinstance(video, FrameSource):
        return video
    if isinstance(video, str | os.PathLike):
        path = Path(video).expanduser()
        if path.is_dir():
            return ImageSequence.from_folder(path)
        if not path.is_file():
            fix = "download it first" if "://" in str(video) else "check the path"
            raise FileNotFoundError(f"{video}: no such video file or folder; {fix}.")
        return ImageSequence([path], str(path)) if path.suffix.lower() in IMAGE_SUFFIXES else open_video_file(path)
    if hasattr(video, "get_batch"):
        return DecordFrames(video)
    if isinstance(video, list | tuple) or getattr(video, "ndim", 0) == 4:
        return ImageSequence(video, "The video")
    raise ValueError(
        f"Cannot read a video from {type(video).__name__} {getattr(video, 'shape', '')}; give a path, a list of images "
        "or an array (frames, height, width, 3)."
    )


def read_video(path: Any, num_frames: int | None = None, indices: Sequence[int] | np.ndarray | None = None) -> Video:
    """Read `num_frames` evenly spread frames, or those at `indices`, or all. A short clip gives each frame once."""
    if num_frames is not None and indices is not None:
        raise ValueError("Give num_frames or indices, not both.")
    source = open_video(path)
    if indices is None:
        indices = uniform_indices(len(source), len(source) if num_frames is None else num_frames)
    indices = source.checked(indices)
    frames = np.empty((len(indices), *source.size_hw, 3), np.uint8)

    def store(index: int, frame: np.ndarray) -> None:
        if frame.shape != frames.shape[1:]:
            raise ValueError(f"{source.name}: frame {index} has another size than frame 0; resize them alike.")
        for slot in np.flatnonzero(indices == index):
            frames[slot] = frame

    source.read(indices, store)
    return Video(frames, indices, source.timestamps[indices])
