"""Making a camera path agree with the video's pixels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..geometry.formats.reading import StoredTrajectory
from ..geometry.pairing import match_frames
from ..geometry.trajectory import Trajectory
from ..geometry.transforms import is_finite, nearest
from ..video.frame_folders import numbers_in_names
from ..video.opening import VideoInput, open_video
from ..video.sources import FrameSource
from .engine import Progress, measure_shots
from .priors import Prior
from .reconstruction import Reconstruction, lens_prior


def refine(
    video: VideoInput,
    trajectory: Trajectory,
    intrinsics: ArrayLike | None = None,
    distortion: ArrayLike | None = None,
    progress: Progress = lambda share: None,
) -> Trajectory:
    """Measure the poses of a trajectory's frames, by tracking the video through them and all frames between.

    The trajectory, from any model or file, gives the world, the scale and the scene cuts, and the way across frames
    that show nothing. The result's `is_measured` says which poses were measured from the pixels.

    Args:
        intrinsics: `[fx, fy, cx, cy]` or a 3x3 matrix, in pixels of the upright frames, if they are known.
        distortion: OpenCV's `[k1, k2, p1, p2, k3]` or the first of them, if they are known.
        progress: Is called with the share of the work that is done.
    """
    source = open_video(video)
    known, given = lens_prior(source, intrinsics, distortion), _numbered(trajectory, source)
    parts = []
    for rows in np.split(np.arange(len(given)), 1 + np.flatnonzero(np.diff(given.segments))):
        segment = given[rows]
        if not is_finite(segment.world_from_camera).any():
            raise ValueError(f"The trajectory has no finite pose from frame {segment.frame_indices[0]} on; give one.")
        indices = np.arange(segment.frame_indices[0], segment.frame_indices[-1] + 1)

        def report(share: float, rows: np.ndarray = rows) -> None:
            progress((rows[0] + share * len(rows)) / len(given))

        prior = Prior.of(segment)
        shots = measure_shots(source, indices, prior, known, progress=report)
        measured = Reconstruction(source, shots, given.is_metric).trajectory(segment.frame_indices)
        parts.append(measured.starting_at(prior.poses_at(indices)[0]))
    whole, is_metric = Trajectory.concatenate(parts), all(part.is_metric for part in parts)
    return replace(whole, timestamps=given.timestamps, segments=given.segments, is_metric=is_metric)


def _numbered(trajectory: Trajectory, source: FrameSource) -> Trajectory:
    """With the right `frame_indices`. Other programs' files have none, but may name their images or give times."""
    indices, times = trajectory.frame_indices, trajectory.timestamps
    if not len(trajectory):
        raise ValueError("The trajectory has no poses; give one or more.")
    if trajectory.frame_names is not None:
        numbers = numbers_in_names(trajectory.frame_names.tolist())
        is_ours = trajectory.frame_sizes_hw is not None
        stored = StoredTrajectory(Path("The trajectory"), trajectory, False, is_ours, numbers)
        rows, indices = match_frames(stored, source)
        return replace(trajectory[rows], frame_indices=indices)
    if np.array_equal(indices, np.arange(len(indices))) and len(indices) != len(source) and trajectory.size_hw is None:
        indices, gaps = nearest(times, source.timestamps)
        has_times = not np.array_equal(times, trajectory.frame_indices)
        if not has_times or gaps.max() > source.duration / len(source) / 2:
            raise ValueError(
                f"The trajectory has {len(trajectory)} poses for the {len(source)} frames of {source.name}, and "
                "nothing says whose they are; give it `frame_indices` and `size_hw`, or the frames' own times."
            )
    if trajectory.size_hw is not None and indices.max() >= len(source):
        raise ValueError(
            f"The trajectory names frame {indices.max()}, but {source.name} has {len(source)}; is it of this video?"
        )
    if (np.diff(source.checked(indices)) <= 0).any():
        raise ValueError(f"The trajectory's poses must be of different frames of {source.name}, in order.")
    return replace(trajectory, frame_indices=indices)
