"""Spreading a revisit's correction along the path: a Sim(3) pose graph.

Rotations, scales and positions are solved in turn, each by linear least squares. That is close enough for the bundle
adjustment that follows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

ROTATION_STEPS = 5


@dataclass(frozen=True)
class Edge:
    """
    Args:
        first_from_second: In the first keyframe's present unit of length.
        scale: The second keyframe's present unit, in the first one's.
        weight, scale_weight: Inverse variances, relative to the other edges'.
    """

    first: int
    second: int
    first_from_second: np.ndarray
    scale: float = 1.0
    weight: float = 1.0
    scale_weight: float = 1.0


def solve_pose_graph(
    world_from_camera: np.ndarray, usual_inverse_depths: np.ndarray, edges: list[Edge]
) -> tuple[np.ndarray, np.ndarray]:
    """New poses, and the factor by which lengths grow around each keyframe. The first keyframe stays as it is."""
    columns = zip(*(vars(edge).values() for edge in edges), strict=True)
    first, second, relative, scale, weight, scale_weight = map(np.array, columns)
    identity = eye_array(len(world_from_camera), format="csr")
    differences = (identity[second] - identity[first])[:, 1:]

    rotations, turns = Rotation.from_matrix(world_from_camera[:, :3, :3]), Rotation.from_matrix(relative[:, :3, :3])
    for _ in range(ROTATION_STEPS):
        errors = (rotations[first] * turns * rotations[second].inv()).as_rotvec()
        rotations = Rotation.from_rotvec(_fit(differences, errors, weight)) * rotations
    growth = np.exp(_fit(differences, np.log(scale)[:, None], scale_weight))[:, 0]
    steps = growth[first, None] * rotations[first].apply(relative[:, :3, 3])
    positions = _fit(differences, steps, weight * (usual_inverse_depths / growth)[first] ** 2)

    poses = world_from_camera.copy()
    poses[:, :3, :3], poses[:, :3, 3] = rotations.as_matrix(), world_from_camera[0, :3, 3] + positions
    return poses, growth


def _fit(differences: csr_array, wanted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Values at the keyframes, 0 at the first, whose differences along the edges are closest to `wanted`."""
    weighted = differences.T @ diags_array(weights)
    values = splu((weighted @ differences).tocsc()).solve(weighted @ wanted)
    return np.vstack([np.zeros(wanted.shape[1]), values])
