"""Rigid transforms and pinhole cameras, as NumPy arrays."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation, Slerp

OPENCV_FROM_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])  # between camera axes; its own inverse
DISTORTION = ("k1", "k2", "p1", "p2", "k3")  # in OpenCV's order
NUM_COEFFICIENTS = 8  # of its rational model, which adds k4 to k6


def pinhole(fx: ArrayLike, fy: ArrayLike, cx: ArrayLike, cy: ArrayLike) -> np.ndarray:
    """Intrinsic matrices `(..., 3, 3)`."""
    entries = np.broadcast_arrays(fx, 0, cx, 0, fy, cy, 0, 0, 1.0)
    return np.stack(entries, -1).astype(np.float64).reshape(*entries[0].shape, 3, 3)


def back_project(x: np.ndarray, y: np.ndarray, depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """The points `(..., 3)`, in the camera's axes, that lie at these depths behind the pixels `x` and `y`."""
    fx, fy, cx, cy = intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]]
    return np.stack([(x - cx) / fx * depth, (y - cy) / fy * depth, depth], -1)


def homogeneous(matrices: np.ndarray | Sequence[ArrayLike]) -> np.ndarray:
    """`(frames, 3 or 4, 4)`, or the same flattened, to `(frames, 4, 4)`."""
    top = np.asarray(matrices, np.float64).reshape(len(matrices), -1, 4)
    if top.shape[1] == 4:  # a wrong last row stays, since it is all that shows a transposed pose
        return top
    return np.concatenate([top, np.broadcast_to([0.0, 0.0, 0.0, 1.0], (len(top), 1, 4))], 1)


def five_coefficients(distortion: np.ndarray) -> np.ndarray:
    """`DISTORTION` of each rational model. One that needs its other coefficients gets zeros, as if it were unknown."""
    count = len(DISTORTION)
    return np.where(distortion[:, count:].any(1, keepdims=True), 0, distortion[:, :count])


def from_quaternions(quat_xyzw: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """A zero or non-finite quaternion, which is how trackers mark a lost frame, gives NaN."""
    valid = np.isfinite(quat_xyzw).all(-1) & (np.abs(quat_xyzw).sum(-1) > 0)
    rotation = np.full((len(valid), 3, 3), np.nan)
    rotation[valid] = Rotation.from_quat(quat_xyzw[valid]).as_matrix()
    return homogeneous(np.concatenate([rotation, translation[:, :, None]], -1))


def to_quaternions(poses: np.ndarray) -> np.ndarray:
    """`(frames, 4)`, scalar last."""
    valid = is_finite(poses)
    quat = np.full((len(poses), 4), np.nan)
    quat[valid] = Rotation.from_matrix(poses[valid, :3, :3]).as_quat(canonical=True)
    return quat


def is_finite(matrices: np.ndarray) -> np.ndarray:
    return np.isfinite(matrices).all((-2, -1))


def is_rigid(poses: np.ndarray) -> np.ndarray:
    """For `(frames, 4, 4)`, allowing for rounding. A lost frame, which is not finite or all zeros, passes."""
    is_lost = ~is_finite(poses) | ~poses[:, :3, :3].any((1, 2))
    poses = np.where(is_lost[:, None, None], np.eye(4), poses)
    rotation = poses[:, :3, :3]
    skew = np.abs(rotation @ rotation.transpose(0, 2, 1) - np.eye(3)).max((1, 2))
    return (skew <= 0.02) & (np.linalg.det(rotation) > 0) & (np.abs(poses[:, 3] - [0, 0, 0, 1]).max(1) < 1e-3)


def check_rigid(poses: np.ndarray, owner: str) -> None:
    if len(wrong := np.flatnonzero(~is_rigid(poses))):
        raise ValueError(
            f"{owner}: pose {wrong[0] + 1} is transposed, scaled, mirrored or not a pose; write rigid transforms, row "
            "by row."
        )


def inverse(poses: np.ndarray) -> np.ndarray:
    """Lost frames stay NaN."""
    valid = is_finite(poses) & np.nan_to_num(poses[:, :3, :3]).any((-2, -1))
    inverted = np.full_like(poses, np.nan, dtype=np.float64)
    inverted[valid] = np.linalg.inv(poses[valid])
    return inverted


def interpolate(times: np.ndarray, world_from_camera: np.ndarray, new_times: np.ndarray) -> np.ndarray:
    """Poses between the given ones: positions along straight lines, rotations along the shortest arcs."""
    times, first = np.unique(times, return_index=True)
    poses = world_from_camera[first]
    quat = Slerp(times, Rotation.from_matrix(poses[:, :3, :3]))(new_times).as_quat()
    return from_quaternions(quat, np.stack([np.interp(new_times, times, axis) for axis in poses[:, :3, 3].T], -1))


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left * [1, 1, np.linalg.det(left @ right)] @ right


def nearest(times: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each time, the position of the nearest candidate and the gap to it. Ties fall as they do in evo."""
    order = np.argsort(candidates, kind="stable")
    ordered = candidates[order]
    after = np.searchsorted(ordered, times, side="right").clip(max=len(order) - 1)
    before = (after - 1).clip(min=0)
    closest = np.where(times - ordered[before] <= ordered[after] - times, before, after)
    return order[closest], np.abs(ordered[closest] - times)
