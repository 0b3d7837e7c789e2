"""The poses of cameras, from points that are already known."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from .adjustment import moved_poses
from .lens import Lens
from .projection import POSE, Observations, Points, errors, linearize
from .schur import POSE_SIZE, add_blocks

MAX_ERROR = 3.0  # pixels, for an inlier
NEAR = (4.0, 2.0, 1.0)
FAR = (50.0, 20.0, 8.0, *NEAR)


def locate(
    world_from_camera: np.ndarray,
    points: Points,
    lens: Lens,
    seen: Observations,
    weights: np.ndarray,
    outlier_errors: Sequence[float],
    turns_only: bool = False,
) -> np.ndarray:
    """Improve each camera on its own, by Gauss-Newton under a Cauchy loss.

    Args:
        weights: One for each observation.
        outlier_errors: The loss's scale in pixels, for each step. Lowering it slowly avoids local minima.
    """
    size = 3 if turns_only else POSE_SIZE
    steps = np.zeros((len(world_from_camera), POSE_SIZE))
    for scale in outlier_errors:
        found, jacobians = linearize(world_from_camera, points, lens, seen)
        robust = weights / (1 + (found[:, 0] ** 2 + found[:, 1] ** 2) / scale**2)
        blocks = np.zeros((len(steps), size, size + 1))
        add_blocks(seen.cameras, POSE, robust, found, jacobians, blocks)
        hessians = blocks[:, :, :size] * (1 + 1e-6 * np.eye(size)) + 1e-9 * np.eye(size)
        steps[:, :size] = -np.linalg.solve(hessians, blocks[:, :, size:])[:, :, 0]
        world_from_camera = moved_poses(world_from_camera, steps)
    return world_from_camera


def locate_one(
    start: np.ndarray,
    points: Points,
    lens: Lens,
    seen: Observations,
    weights: np.ndarray,
    outlier_errors: Sequence[float],
    turns_only: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """`locate` for one camera that sees each of `points` in turn. Returns its pose and their errors in pixels."""
    alone = replace(seen, cameras=np.zeros(len(seen), int), points=np.arange(len(seen)))
    pose = locate(start[None], points, lens, alone, weights, outlier_errors, turns_only)
    return pose[0], np.linalg.norm(errors(pose, points, lens, alone), axis=1)


def locate_by_ransac(points: Points, lens: Lens, seen: Observations) -> tuple[np.ndarray, np.ndarray]:
    """The pose of one camera that sees each of `points` in turn, without a guess, and which of them agree with it."""
    # OpenCV needs finite points of moderate size, so they are put in a host's axes and the furthest are moved nearer.
    origin, inverse_depths = points.world_from_host[points.hosts[0]], points.coordinates[:, 2]
    unit = float(inverse_depths.mean()) or 1.0
    positions = points.in_camera(origin) / (inverse_depths / unit).clip(1e-3)[:, None]
    rays, max_error = lens.rays(seen.xy)[:, :2].copy(), MAX_ERROR / lens.focal
    is_found, turn, step, _ = cv2.solvePnPRansac(
        positions, rays, np.eye(3), np.zeros(4), reprojectionError=max_error, flags=cv2.SOLVEPNP_AP3P
    )
    if not (is_found and np.isfinite([turn, step]).all()):
        return origin, np.zeros(len(seen), bool)
    camera_from_origin = np.block([[cv2.Rodrigues(turn)[0], step / unit], [np.zeros(3), 1]])
    pose, found = locate_one(origin @ np.linalg.inv(camera_from_origin), points, lens, seen, np.ones(len(seen)), NEAR)
    return pose, found < MAX_ERROR
