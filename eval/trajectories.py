"""Comparing two trajectory files."""

from pathlib import Path

import numpy as np

from ..processing.matrices import is_finite, nearest
from ..processing.trajectory import Trajectory
from ..processing.trajectory_files import read_trajectory


def match_times(reference: np.ndarray, estimate: np.ndarray, max_gap: float) -> tuple[np.ndarray, np.ndarray]:
    """As evo does it: each time of the shorter list takes the nearest of the longer, which may serve several."""
    is_estimate_longer = len(estimate) > len(reference)
    closest, gaps = nearest(*((reference, estimate) if is_estimate_longer else (estimate, reference)))
    short = np.flatnonzero(gaps <= max_gap)
    return (short, closest[short]) if is_estimate_longer else (closest[short], short)


def matched_files(reference: Path, estimate: Path, max_gap: float, offset: float) -> tuple[Trajectory, Trajectory]:
    """The poses that two files share: by time if both have times, else by frame index, else line by line."""
    stored = [read_trajectory(path) for path in (reference, estimate)]
    truth, path = (Trajectory.from_fields(*pair) for pair in zip(stored, (reference, estimate), strict=True))
    if all(values.get("timestamps") is not None for values in stored):
        rows = match_times(truth.timestamps, path.timestamps + offset, max_gap)
        if len(rows[0]) < 2:
            raise ValueError(
                f"{estimate} and {reference} share {len(rows[0])} times within {max_gap} s; they start at "
                f"{path.timestamps[0]:.3f} and {truth.timestamps[0]:.3f}, so try --offset or --max-gap."
            )
    elif len(truth) == len(path):
        rows = np.arange(len(truth)), np.arange(len(path))
    elif any(values.get("frame_indices") is not None for values in stored):
        rows = np.intersect1d(truth.frame_indices, path.frame_indices, return_indices=True)[1:]
    else:
        raise ValueError(
            f"{estimate} has {len(path)} poses and {reference} has {len(truth)}; without times they must agree."
        )
    truth, path = truth[rows[0]], path[rows[1]]
    if len(set(truth.segments)) > 1 or len(set(path.segments)) > 1:
        raise ValueError(
            f"{estimate} or {reference} has scene cuts, and segments share no world; compare one at a time."
        )
    tracked = is_finite(truth.world_from_camera) & is_finite(path.world_from_camera)
    return truth[tracked], path[tracked]
