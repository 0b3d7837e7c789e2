"""What a pose engine is given and gives back, and the default one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..geometry.trajectory import Trajectory
from ..reconstruction.engine import measure_shots
from ..reconstruction.priors import Prior
from ..reconstruction.reconstruction import Reconstruction, lens_prior
from ..video.sources import FrameSource
from .quality import MIN_POSES
from .records import Rejection

# From a video, the frames to pose, its intrinsics if they are known, and an empty folder, to one path for each world.
# The paths are in the video's own frame numbers and pixels, in order of time.
Engine = Callable[[FrameSource, np.ndarray, np.ndarray | None, Path], list[Trajectory]]

MAX_DISAGREEMENT = 0.06  # of a path's spread; training asks for more than `is_measured` does


def measured_poses(
    source: FrameSource, indices: np.ndarray, intrinsics: np.ndarray | None, _: Path
) -> list[Trajectory]:
    """The poses that can be measured from the pixels. No model is needed, since one would only guess at the others."""
    tracked = np.arange(indices[0], indices[-1] + 1)
    (shot,) = measure_shots(source, tracked, Prior.no_motion(), lens_prior(source, intrinsics))
    if shot.map is None or shot.stability is None or shot.map.turns_only:
        return []
    reconstruction, is_wanted = Reconstruction(source, [shot]), np.isin(tracked, indices)
    paths, refused = [], []
    for group, disagreement in enumerate(shot.stability.shifts / shot.stability.spreads.clip(1e-30)):
        rows = np.flatnonzero(is_wanted & (shot.groups == group))
        if len(rows) >= MIN_POSES and disagreement <= MAX_DISAGREEMENT:
            path = reconstruction.shot_trajectory(shot, rows)
            paths.append(replace(path, is_measured=np.ones(len(path), bool)))  # on its own, it follows no guess
        elif len(rows) >= MIN_POSES:
            refused.append(disagreement)
    if refused and not paths:
        raise Rejection(
            "unstable path", f"the picture's middle or rim alone moves it by {min(refused):.0%} of its size"
        )
    return sorted(paths, key=lambda path: path.frame_indices[0])
