"""The motion between two views, from matching rays alone. Rays are `(rays, 3)` with z = 1."""

import cv2
import numpy as np

from ...geometry.transforms import nearest_rotation
from ..ransac import fit_essential

MAX_ERROR = 1.0  # pixels from the epipolar line
PLANAR_SHARE = 0.8


def fit_turn(first: np.ndarray, second: np.ndarray, weights: np.ndarray | float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """The rotation `first_from_second` that explains most rays, and the angle that is left of each."""
    first, second = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (first, second))
    robust = np.ones(len(first))
    for _ in range(6):
        rotation = nearest_rotation((first * (weights * robust)[:, None]).T @ second)
        angles = np.linalg.norm(first - second @ rotation.T, axis=1)
        robust = 1 / (1 + (angles / (np.median(angles) + 1e-9)) ** 2) ** 2
    return rotation, angles


def motions(first: np.ndarray, second: np.ndarray, focal: float, with_planes: bool) -> list[np.ndarray]:
    """Candidates for `second_from_first`, with steps of length 1. Two motions fit a plane, and both are given."""
    found = []
    points = np.ascontiguousarray(first[:, :2]), np.ascontiguousarray(second[:, :2])
    essential, _ = fit_essential(*points, MAX_ERROR / focal)
    if essential is not None:
        one, other, step = cv2.decomposeEssentialMat(essential)
        four = [_motion(rotation, sign * step) for rotation in (one, other) for sign in (1, -1)]
        found.append(max(four, key=lambda motion: _share_in_front(motion, first, second)))
    if with_planes:
        homography, is_inlier = cv2.findHomography(*points, cv2.RANSAC, 2 * MAX_ERROR / focal, maxIters=50)
        if homography is not None and is_inlier.mean() > PLANAR_SHARE:
            _, rotations, steps, _ = cv2.decomposeHomographyMat(homography, np.eye(3))
            planar = [_motion(*pair) for pair in zip(rotations, steps, strict=True) if np.linalg.norm(pair[1]) > 0]
            found += [motion for motion in planar if _share_in_front(motion, first, second) > PLANAR_SHARE]
    return found


def triangulate(second_from_first: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depths in the first view, and how far each ray moves in the second for a unit of inverse depth."""
    turned = np.einsum("...ij,...j->...i", second_from_first[..., :3, :3], first)
    step = np.broadcast_to(second_from_first[..., :3, 3], first.shape)
    offset, slope = (vector[:, :2] - second[:, :2] * vector[:, 2:] for vector in (turned, step))
    leverage = np.linalg.norm(slope, axis=1)
    return -(offset * slope).sum(1) / (leverage**2 + 1e-30), leverage


def epipolar_cost(
    second_from_first: np.ndarray, first: np.ndarray, second: np.ndarray, focal: float, votes: np.ndarray
) -> float:
    """The mean robust error, in the second view, of the best points that are not behind the first."""
    inverse_depths = triangulate(second_from_first, first, second)[0].clip(0)
    moved = first @ second_from_first[:3, :3].T + inverse_depths[:, None] * second_from_first[:3, 3]
    errors = focal * np.linalg.norm(moved[:, :2] / moved[:, 2:].clip(1e-6) - second[:, :2], axis=1)
    return float(np.average(np.minimum(errors, 2 * MAX_ERROR), weights=votes))


def _motion(rotation: np.ndarray, step: np.ndarray) -> np.ndarray:
    return np.block([[rotation, step / np.linalg.norm(step)], [np.zeros(3), 1]])


def _share_in_front(second_from_first: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    inverse_depths = triangulate(second_from_first, first, second)[0]
    depths_in_second = first @ second_from_first[2, :3] + inverse_depths * second_from_first[2, 3]
    return float(np.mean((inverse_depths > 0) & (depths_in_second > 0)))
