"""Taking from the model's path what the pixels cannot give: the scale, and the poses of untracked frames."""

import numpy as np
from scipy.spatial.transform import Rotation

from ..geometry.trajectory import Trajectory
from ..geometry.transforms import interpolate
from .mapping.map import Map
from .priors import Prior
from .robust_statistics import weighted_quantile

SPANS = (1, 2, 4, 8, 16, 32)  # in poses of the model, between which distances are compared
MIN_TRAVEL = 0.1  # over the scene's depth, for a group to have its own scale


def place_groups(map: Map, indices: np.ndarray, prior: Prior) -> tuple[bool, float]:
    """Give the map the model's scale, and put each group of keyframes where the model says it follows the one before.

    Args:
        indices: The keyframes' frames.

    Returns:
        Whether the model gave a scale, and the factor for its translations: 0 for a camera that only rotates.
    """
    groups, path, guessed = map.groups(), prior.within(indices[0], indices[-1]), prior.poses_at(indices)
    poses, growth = map.world_from_camera.copy(), np.ones(len(map))
    shared_scale = _scale(map, indices, groups, path)
    step_scale = float(not map.turns_only)
    for first in np.sort(np.unique(groups, return_index=True)[1]):
        members = groups == groups[first]
        own_scale = None
        # Unless the model is metric, it is safer to assume that the scene is as deep as it was before the gap.
        travel = np.ptp(poses[members, :3, 3], axis=0).max() * map.usual_inverse_depths[first]
        if path.is_metric and travel > MIN_TRAVEL:
            own_scale = _scale(map, indices, np.where(members, 0, -1), path)
        growth[members] = own_scale or shared_scale or 1.0
        start = _continued(poses[first - 1], guessed[first - 1], guessed[first], step_scale) if first else np.eye(4)
        poses[members] = _continued(start, poses[first], poses[members], growth[first])
    map.move(poses, growth)
    return shared_scale is not None or map.turns_only, step_scale


def bridge_gaps(poses: np.ndarray, is_measured: np.ndarray, guessed: np.ndarray, step_scale: float) -> np.ndarray:
    """Unmeasured frames follow the model's path, bent so that it meets the measured poses at both ends."""
    known, missing = np.flatnonzero(is_measured), np.flatnonzero(~is_measured)
    if not len(missing):
        return poses
    following = np.searchsorted(known, missing)
    before, after = known[(following - 1).clip(0)], known[following.clip(max=len(known) - 1)]
    onward, back = (_continued(poses[ends], guessed[ends], guessed[missing], step_scale) for ends in (before, after))
    share = ((missing - before) / (after - before).clip(1)).clip(0, 1)[:, None]
    disagreement = Rotation.from_matrix(onward[:, :3, :3].mT @ back[:, :3, :3]).as_rotvec()
    poses = poses.copy()
    poses[missing, :3, :3] = onward[:, :3, :3] @ Rotation.from_rotvec(share * disagreement).as_matrix()
    poses[missing, :3, 3] = (1 - share) * onward[:, :3, 3] + share * back[:, :3, 3]
    return poses


def _continued(start: np.ndarray, first: np.ndarray, second: np.ndarray, scale: float) -> np.ndarray:
    """The pose reached from `start` by the motion from `first` to `second`, with its length times `scale`."""
    step = np.linalg.inv(first) @ second
    step[..., :3, 3] *= scale
    return start @ step


def _scale(map: Map, indices: np.ndarray, groups: np.ndarray, path: Trajectory) -> float | None:
    """The median ratio of the model's distances to the map's, within groups other than -1. Long ones count for more."""
    path = path[(path.frame_indices >= indices[0]) & (path.frame_indices <= indices[-1])]
    if len(path) < 2 or map.turns_only:
        return None
    before = np.searchsorted(indices, path.frame_indices, side="right") - 1
    after = np.searchsorted(indices, path.frame_indices)
    path_groups = np.where(groups[before] == groups[after], groups[before], -1)
    measured = interpolate(indices, map.world_from_camera, path.frame_indices)[:, :3, 3]
    first = np.concatenate([np.arange(len(path) - span) for span in SPANS])
    second = np.concatenate([np.arange(span, len(path)) for span in SPANS])
    own, theirs = (np.linalg.norm(each[first] - each[second], axis=1) for each in (measured, path.positions))
    is_usable = (path_groups[first] == path_groups[second]) & (path_groups[first] >= 0) & (own > 0)
    if not is_usable.any():
        return None
    return weighted_quantile(theirs[is_usable] / own[is_usable], own[is_usable]) or None
