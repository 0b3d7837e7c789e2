"""Every frame of one shot: its pose from the pixels where they give one, and from the model's path where not."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..geometry.transforms import interpolate
from .bridging import bridge_gaps, place_groups
from .mapping.map import MIN_SHARED, Map, observations_of
from .mapping.solving import focal_uncertainty, solve
from .priors import Prior
from .solver.lens import Lens, LensPrior
from .solver.locating import MAX_ERROR, NEAR, locate
from .solver.projection import errors
from .stability import Stability, stability
from .tracking.patches import is_corner
from .tracking.tracker import TrackedFrame

FRAMES_AT_ONCE = 64
MIN_CORNERS = 6  # among the inlier tracks of a pose; the rest may be edges
MAX_FOCAL_UNCERTAINTY = 0.005


@dataclass(frozen=True)
class Shot:
    """
    Args:
        indices: The source's frames that were tracked. The next three have a row for each.
        groups: Measured poses with the same number are tied together by the pixels. It is -1 for the others.
        keyframes: The rows of the map's keyframes.
        map: None if nothing could be tracked.
        has_focal: Whether the lens's focal length was given, or shown by the motion.
        has_scale: Whether lengths are in the prior's unit.
        stability: Of the map's groups.
    """

    indices: np.ndarray
    frames: list[TrackedFrame]
    world_from_camera: np.ndarray
    groups: np.ndarray
    lens: Lens
    keyframes: np.ndarray
    map: Map | None = None
    has_focal: bool = False
    has_scale: bool = True
    stability: Stability | None = None

    @property
    def is_measured(self) -> np.ndarray:
        """Where one group follows another at once, the step between them is a guess, so its second pose is marked."""
        is_after_guess = np.append(False, (np.diff(self.groups) != 0) & (self.groups[:-1] >= 0))
        is_stable = True if self.stability is None else self.stability.is_stable[self.groups]
        return (self.groups >= 0) & is_stable & ~is_after_guess


def measure_shot(
    indices: np.ndarray,
    frames: list[TrackedFrame],
    prior: Prior,
    lens_prior: LensPrior,
    progress: Callable[[float], None],
) -> Shot:
    keyframes = np.flatnonzero([frame.picture is not None for frame in frames])
    tracked = [frames[row] for row in keyframes]

    def unmeasured() -> Shot:
        poses, groups = prior.poses_at(indices), np.full(len(frames), -1)
        return Shot(indices, frames, poses, groups, lens_prior.lens, keyframes, None, lens_prior.has_intrinsics)

    if not any(len(np.intersect1d(one.track_ids, other.track_ids)) >= MIN_SHARED for one, other in pairwise(tracked)):
        return unmeasured()
    map = solve(tracked, lambda one, other: prior.turn(*indices[keyframes[[one, other]]]), lens_prior, progress)
    has_focal = focal_uncertainty(map, lens_prior) < MAX_FOCAL_UNCERTAINTY
    has_scale, step_scale = place_groups(map, indices[keyframes], prior)

    nearest = np.arange(len(frames)).clip(keyframes[0], keyframes[-1])
    poses = interpolate(keyframes, map.world_from_camera, nearest)
    groups, point_groups = np.full(len(frames), -1), map.groups()[map.hosts]
    for start in range(0, len(frames), FRAMES_AT_ONCE):
        rows = slice(start, start + FRAMES_AT_ONCE)
        poses[rows], groups[rows] = _locate_frames(map, frames[rows], poses[rows], point_groups)
    if not (groups >= 0).any():
        return unmeasured()

    poses = bridge_gaps(poses, groups >= 0, prior.poses_at(indices), step_scale)
    return Shot(indices, frames, poses, groups, map.lens, keyframes, map, has_focal, has_scale, stability(map))


def _locate_frames(
    map: Map, frames: list[TrackedFrame], poses: np.ndarray, point_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's pose from the map's points, and its group. Keyframes keep the poses that the adjustment gave."""
    seen = observations_of(frames)
    is_between = np.array([frame.picture is None for frame in frames])
    seen = map.static(seen)
    between = seen[is_between[seen.cameras]]
    weights = map.votes[between.points] / map.noise[between.points] ** 2
    poses = locate(poses, map.points(), map.lens, between, weights, (10.0, *NEAR), map.turns_only)

    agreeing = seen[np.linalg.norm(errors(poses, map.points(), map.lens, seen), axis=1) < MAX_ERROR]
    groups = np.full(len(frames), -1)
    for number, (start, stop) in enumerate(pairwise(np.searchsorted(agreeing.cameras, np.arange(len(frames) + 1)))):
        own = agreeing[start:stop]
        if len(own) >= MIN_SHARED and is_corner(own.edges).sum() >= MIN_CORNERS:
            groups[number] = np.bincount(point_groups[own.points]).argmax()
    return poses, groups
