"""Comparing two trajectory files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...processing.datasets.readers import vipe
from ...processing.datasets.record import PosedClip
from ...processing.files.suffixes import VIDEO_SUFFIXES
from ...processing.geometry.formats.colmap import is_colmap_model
from ...processing.geometry.formats.reading import StoredTrajectory
from ...processing.geometry.pairing import Pairs, match_frames, match_names, numbers_to_indices
from ...processing.geometry.trajectory import Trajectory
from ...processing.geometry.transforms import is_finite, nearest
from .protocols import posed_clips


def match_times(reference: np.ndarray, estimate: np.ndarray, max_gap: float) -> tuple[np.ndarray, np.ndarray]:
    """As evo does it: each time of the shorter list takes the nearest of the longer, which may serve several."""
    is_estimate_longer = len(estimate) > len(reference)
    closest, gaps = nearest(*((reference, estimate) if is_estimate_longer else (estimate, reference)))
    short = np.flatnonzero(gaps <= max_gap)
    return (short, closest[short]) if is_estimate_longer else (closest[short], short)


def matched_files(reference: Path, estimate: Path, max_gap: float, offset: float) -> tuple[Trajectory, Trajectory]:
    """The poses that two share. Either may be a trajectory file, or one sequence of anything that training reads."""
    first, second = _open(reference), _open(estimate)
    if isinstance(second, StoredTrajectory):
        shifted = replace(second.trajectory, timestamps=second.trajectory.timestamps + offset)
        second = replace(second, trajectory=shifted)
    truth, path = (one.trajectory() if isinstance(one, PosedClip) else one.trajectory for one in (first, second))
    if isinstance(first, PosedClip) and isinstance(second, StoredTrajectory):
        rows = _match_clip(first, second, max_gap)
    elif isinstance(second, PosedClip) and isinstance(first, StoredTrajectory):
        rows = _match_clip(second, first, max_gap)[::-1]
    else:
        rows = _match_stored(_as_stored(first, reference), _as_stored(second, estimate), max_gap)
    truth, path = truth[rows[0]], path[rows[1]]
    if len(set(truth.segments)) > 1 or len(set(path.segments)) > 1:
        raise ValueError(
            f"{estimate} or {reference} has scene cuts, and segments share no world; compare one at a time."
        )
    tracked = is_finite(truth.world_from_camera) & is_finite(path.world_from_camera)
    return truth[tracked], path[tracked]


def _open(path: Path) -> StoredTrajectory | PosedClip:
    if vipe.is_pose_file(path):
        indices, poses, intrinsics = vipe.read_cameras(path)
        return StoredTrajectory(path, Trajectory(poses, intrinsics, frame_indices=indices), False, True, None)
    if not path.is_dir() and path.suffix.lower() not in (".jsonl", *VIDEO_SUFFIXES):
        return StoredTrajectory.read(path)
    # These name their images, which may be only some of the frames that the other side counts.
    models = [folder for folder in (path, *path.glob("[0-9]"), *path.glob("sparse/[0-9]")) if is_colmap_model(folder)]
    if len(named := list(path.glob("transforms.json")) or models) == 1:
        return StoredTrajectory.read(named[0])
    clips = dict(posed_clips(path))
    if len(clips) > 1:
        raise ValueError(
            f"{path} holds {len(clips)} paths, such as {next(iter(clips))}; name one, or use `eval pose any`."
        )
    return next(iter(clips.values()))()


def _as_stored(one: StoredTrajectory | PosedClip, path: Path) -> StoredTrajectory:
    if isinstance(one, StoredTrajectory):
        return one
    return StoredTrajectory(path, one.trajectory().with_files(one.frames), one.frames.has_clock, True, None)


def _match_clip(clip: PosedClip, stored: StoredTrajectory, max_gap: float) -> Pairs:
    rows, indices = match_frames(stored, clip.frames, max_gap)
    _, in_clip, in_rows = np.intersect1d(clip.frame_indices, indices, return_indices=True)
    return in_clip, rows[in_rows]


def _match_stored(first: StoredTrajectory, second: StoredTrajectory, max_gap: float) -> Pairs:
    """By image if both name theirs, else by time, else by frame index, and only then line by line."""
    truth, path = first.trajectory, second.trajectory
    if truth.frame_names is not None and path.frame_names is not None:
        rows = match_names(truth.frame_names.tolist(), path.frame_names.tolist())
        if len(rows[0]) >= 2:
            return rows
        if not (first.has_indices and second.has_indices):
            raise ValueError(
                f"{second.path} and {first.path} share {len(rows[0])} images; compare runs on the same ones."
            )
    if first.has_times and second.has_times:
        rows = match_times(truth.timestamps, path.timestamps, max_gap)
        if len(rows[0]) < 2:
            raise ValueError(
                f"{second.path} and {first.path} share {len(rows[0])} times within {max_gap} s; they start at "
                f"{path.timestamps[0]:.3f} and {truth.timestamps[0]:.3f}, so try --offset or --max-gap."
            )
        return rows
    are_numbered = [one.has_indices or one.frame_numbers is not None for one in (first, second)]
    if len(truth) == len(path) and not all(are_numbered):
        return np.arange(len(truth)), np.arange(len(path))
    # A file without numbers must have a line for every frame.
    last = max(one.trajectory.frame_indices.max() for one in (first, second))
    if any(not is_numbered and len(one) <= last for is_numbered, one in zip(are_numbered, (truth, path), strict=True)):
        raise ValueError(
            f"{second.path} has {len(path)} poses and {first.path} has {len(truth)}; without times they must agree."
        )
    return np.intersect1d(_indices(first, second), _indices(second, first), return_indices=True)[1:]


def _indices(one: StoredTrajectory, other: StoredTrajectory) -> np.ndarray:
    if one.has_indices or one.frame_numbers is None:
        return one.trajectory.frame_indices
    if other.frame_numbers is not None and not other.has_indices:  # two runs of one tool count alike
        return one.frame_numbers
    count = other.trajectory.frame_indices.max() + 1
    if one.frame_numbers.min() == 0:  # the other file may stop short of the video's end
        count = max(count, one.frame_numbers.max() + 1)
    return numbers_to_indices(one, np.arange(count), str(other.path))
