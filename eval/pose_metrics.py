"""ATE and RPE (paper, Section 5.1), as evo defines them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from ..processing.geometry.alignment import align
from ..processing.geometry.transforms import homogeneous


@dataclass(frozen=True)
class PoseErrors:
    """Root mean squares, in the reference's units and in degrees, after alignment."""

    ate: float
    rpe_trans: float
    rpe_rot_deg: float
    scale: float
    poses: int
    status: str  # "ok"; or "straight" or "still", where positions do not fix the alignment and the orientations do


def compare_poses(reference: np.ndarray, estimate: np.ndarray, with_scale: bool = True) -> PoseErrors:
    """Errors of matched `world_from_camera` poses `(frames, 4, 4)`, after Sim(3), or SE(3) without `with_scale`."""
    if len(reference) != len(estimate) or len(reference) < 2:
        raise ValueError(f"Need two or more matched poses; got {len(reference)} and {len(estimate)}.")
    if not (np.isfinite(reference).all() and np.isfinite(estimate).all()):
        raise ValueError("Some poses are not finite; leave those frames out of both paths.")
    aligned, scale, status = align(reference, estimate, with_scale)
    true_steps, steps = (_between(poses[:-1], poses[1:]) for poses in (reference, aligned))
    errors = _between(true_steps, steps)
    ate = _rms(np.linalg.norm(aligned[:, :3, 3] - reference[:, :3, 3], axis=1))
    rpe_trans, rpe_rot_deg = _rms(np.linalg.norm(errors[:, :3, 3], axis=1)), _rms(_angles_deg(errors))
    return PoseErrors(ate, rpe_trans, rpe_rot_deg, scale, len(reference), status)


def rotation_error_deg(reference: np.ndarray, estimate: np.ndarray) -> float:
    """The mean error of each later frame's turn from the first. It needs no alignment."""
    true_turns, turns = (_between(poses[:1], poses[1:]) for poses in (reference, estimate))
    return float(_angles_deg(_between(true_turns, turns)).mean())


def no_motion(reference: np.ndarray) -> np.ndarray:
    """The baseline that a model falls back to before it has learned anything."""
    return np.tile(np.eye(4), (len(reference), 1, 1))


def straight_line(reference: np.ndarray) -> np.ndarray:
    """The baseline that moves forward at constant speed. Alignment finds it the best direction and speed."""
    poses = no_motion(reference)
    poses[:, 2, 3] = np.arange(len(poses))
    return poses


def _between(world_from_a: np.ndarray, world_from_b: np.ndarray) -> np.ndarray:
    """`a_from_b`. Transposing, not inverting, is what evo does with rotations that were rounded in a file."""
    offset = world_from_b[:, :3].copy()
    offset[:, :, 3] -= world_from_a[:, :3, 3]
    return homogeneous(world_from_a[:, :3, :3].transpose(0, 2, 1) @ offset)


def _angles_deg(poses: np.ndarray) -> np.ndarray:
    return np.degrees(Rotation.from_matrix(poses[:, :3, :3]).magnitude())


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
