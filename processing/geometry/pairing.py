"""Which of a trajectory file's poses belong to which frames."""

from collections.abc import Sequence
from pathlib import PureWindowsPath

import numpy as np

from ..video.sources import FrameSource
from .formats.reading import StoredTrajectory
from .transforms import nearest

Pairs = tuple[np.ndarray, np.ndarray]  # positions in one list, and those that go with them in another


def match_frames(stored: StoredTrajectory, frames: FrameSource, max_gap: float = 0.02) -> Pairs:
    """Rows of the trajectory, and the rising indices of their frames."""
    path, everything = stored.trajectory, np.arange(len(frames))
    if path.frame_names is not None and (files := frames.files(everything)):
        indices, rows = match_names([str(file) for file in files], path.frame_names.tolist())
        if len(rows):
            return rows, indices
    if stored.has_indices:
        indices, rows = np.unique(path.frame_indices, return_index=True)
        return rows, frames.checked(indices)
    # A capture app writes a pose for each frame that it stores, also for those that the file tells players to skip.
    if len(path) in (len(frames), len(frames) + frames.frames_hidden_before):
        return np.argsort(path.timestamps, kind="stable")[-len(frames) :], everything
    if stored.frame_numbers is not None:
        indices, rows = np.unique(numbers_to_indices(stored, everything, frames.name), return_index=True)
        return rows, indices
    return _match_times(stored, frames, max_gap)


def match_names(first: Sequence[str], second: Sequence[str]) -> Pairs:
    """Of the images that both lists have, whatever their file type. Folders count only where names repeat."""
    paths = [[PureWindowsPath(name.lower()).with_suffix("").parts for name in names] for names in (first, second)]
    for depth in (1, 2, 3):
        keys = [["/".join(parts[-depth:]) for parts in one] for one in paths]
        if all(len(set(one)) == len(one) for one in keys):
            break
    _, in_first, in_second = np.intersect1d(keys[0], keys[1], return_indices=True)
    order = np.argsort(in_first)
    return in_first[order], in_second[order]


def numbers_to_indices(stored: StoredTrajectory, indices: np.ndarray, owner: str) -> np.ndarray:
    """A file's frame numbers as some of the `indices`. FFmpeg numbers frames from 1, and most others from 0."""
    numbers = stored.frame_numbers
    assert numbers is not None
    firsts = [first for first in (0, 1) if np.isin(numbers - first, indices).all()]
    is_renumbered = numbers.min() <= 1 and numbers.max() < len(indices) / 2  # as frames extracted at a lower rate are
    if len(firsts) == 1 and not is_renumbered:
        return numbers - firsts[0]
    doubt = "may count from 0 or from 1" if len(firsts) == 2 and not is_renumbered else "are numbered otherwise"
    raise ValueError(
        f"{stored.path} has frames {numbers.min()} to {numbers.max()}, which {doubt}, and {owner} has {len(indices)}; "
        "give each pose a frame_index that counts from 0, or use the images that the poses name."
    )


def _match_times(stored: StoredTrajectory, frames: FrameSource, max_gap: float) -> Pairs:
    times = stored.trajectory.timestamps
    counts = f"{stored.path} has {len(times)} poses for the {len(frames)} frames of {frames.name}"
    if not stored.has_times:
        raise ValueError(f"{counts}, and no times; give one pose for each frame, or a TUM file.")
    if (times % 1 == 0).all() and times.min() >= 0 and np.ptp(frames.timestamps) + 1 < times.max() < len(frames):
        indices, rows = np.unique(times.astype(int), return_index=True)  # frame numbers in the place of times
        return rows, indices
    rows, gaps = nearest(frames.timestamps, times)
    indices = np.flatnonzero(gaps < min(max_gap, frames.duration / len(frames) / 2))
    if len(indices) < max(min(len(frames), len(times)) / 2, 1):
        unit = "seconds from the video's first frame" if frames.has_clock else "frame numbers from 0"
        raise ValueError(f"{counts}, and only {len(indices)} match by time; write its times as {unit}.")
    return rows[indices], indices
