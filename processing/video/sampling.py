"""Choosing frames of a video: evenly spread, at a rate, or with jitter (paper, Section 3.3)."""

import math

import numpy as np

from .sources import FrameSource


def uniform_indices(length: int, num_frames: int, repeat: bool = False) -> np.ndarray:
    """Equation 5. A short clip gives each frame once.

    `repeat` follows the authors' benchmark protocol instead: always `num_frames`, with their floating-point rounding.
    """
    if not isinstance(num_frames, int | np.integer) or num_frames < 1:
        raise ValueError(f"The number of frames must be a whole number, 1 or more; got {num_frames!r}.")
    if repeat:
        return np.linspace(0, length - 1, num_frames).astype(np.int64)
    count = min(num_frames, length)
    return np.arange(count) * (length - 1) // max(count - 1, 1)


def spread_frames(source: FrameSource, num_frames: int, repeat: bool = False) -> np.ndarray:
    """`uniform_indices` over the source's span."""
    return source.span.start + uniform_indices(len(source.span), num_frames, repeat)


def chosen_indices(
    source: FrameSource, num_frames: int | None, fps: float | None, all_frames: bool = False
) -> np.ndarray | None:
    """The frames that a user asked for in one of these three ways; None if in none."""
    if (num_frames is not None) + (fps is not None) + all_frames > 1:
        raise ValueError("Give only one of num_frames, fps and all_frames.")
    if fps is not None:
        source.require_clock("fps")
        return source.span.start + indices_at_rate(source.timestamps[source.span], fps)
    if num_frames is not None:
        return spread_frames(source, num_frames)
    return np.array(source.span) if all_frames else None


def frames_between(source: FrameSource, start: float | None, end: float | None) -> tuple[int, int]:
    """The frames that show at these two times, in seconds from the first frame."""
    start, end = start or 0, np.inf if end is None else end
    if not 0 <= start <= min(end, source.duration):
        raise ValueError(
            f"{source.name} has no frames between a start of {start:g} s and an end of {end:g} s, as it lasts "
            f"{source.duration:.2f} s; correct them."
        )
    times = source.timestamps - source.timestamps[0]
    first, last = np.searchsorted(times, np.add([start, end], 1e-6), side="right") - 1
    return int(first), int(last)


def jitter_indices(indices: np.ndarray, length: int, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Move each index by up to floor(`length` x `ratio`), the paper's alpha, keeping their order."""
    reach = int(length * ratio)
    moved = indices + rng.integers(-reach, reach, len(indices), endpoint=True)
    ceilings = np.maximum(np.append(indices[1:], length) - 1, indices)
    return np.maximum.accumulate(moved.clip(0, ceilings))


def indices_at_rate(timestamps: np.ndarray, fps: float) -> np.ndarray:
    """The first frame at or after each tick of a clock, each frame at most once."""
    if not 0 < fps < np.inf:
        raise ValueError(f"fps must be above 0; got {fps}.")
    ticks = np.floor((timestamps - timestamps[0] + 1e-3) * fps)  # containers round times to milliseconds
    return np.flatnonzero(np.diff(ticks, prepend=-1))


def bridge_gaps(indices: np.ndarray, timestamps: np.ndarray, spacing: float) -> np.ndarray:
    """Add evenly spread frames wherever two of the rising `indices` are well over `spacing` seconds apart."""
    gaps = np.diff(timestamps[indices]) / spacing
    counts = {gap: math.ceil(gaps[gap] - 1e-6) + 1 for gap in np.flatnonzero(gaps > 1.25)}
    parts = [np.linspace(indices[gap], indices[gap + 1], n).round().astype(np.int64) for gap, n in counts.items()]
    return np.unique(np.concatenate([indices, *parts]))
