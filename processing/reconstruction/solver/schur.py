"""One Gauss-Newton step of a bundle adjustment, by the Schur complement (Triggs et al., 2000, Section 6.1).

Each point touches only its own three unknowns and the cameras that see it. Eliminating the points leaves a small dense
system for the cameras and the lens.
"""

from dataclasses import dataclass

import numpy as np

from ..compiled import compiled
from .lens import NUM_PARAMETERS
from .projection import LENS, POINT, POSE

POSE_SIZE = 6


@dataclass(frozen=True)
class ReducedSystem:
    """`matrix @ step = -gradient`, for the free cameras and then the lens. Only the lower triangle is filled."""

    matrix: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray  # the matrix's diagonal before the points were eliminated


def reduce(
    starts: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
    errors: np.ndarray,
    jacobians: np.ndarray,
    inverses: np.ndarray,
    point_gradients: np.ndarray,
    num_free: int,
    has_lens: bool,
) -> ReducedSystem:
    """
    Args:
        starts: Point p has the observations from `starts[p]` to `starts[p + 1]`, by rising camera.
        slots: For each observation, its camera's place among the free ones, or -1.
        inverses: Of the points' own 3x3 blocks.
    """
    size = POSE_SIZE * num_free + NUM_PARAMETERS
    system = ReducedSystem(np.zeros((size, size)), np.zeros(size), np.zeros(size))
    longest = POSE_SIZE * int(np.diff(starts).max()) + NUM_PARAMETERS
    scratch = np.empty((3, longest)), np.empty(longest, np.int64)
    arrays = system.matrix, system.gradient, system.curvature
    _reduce(starts, slots, weights, errors, jacobians, inverses, point_gradients, has_lens, *arrays, *scratch)
    return system


@compiled
def add_blocks(
    owners: np.ndarray, first: int, weights: np.ndarray, errors: np.ndarray, jacobians: np.ndarray, blocks: np.ndarray
) -> None:
    """Add each observation to the block of its point or camera: the Hessian, and the gradient in one more column.

    `first` is the Jacobians' column of that point's or camera's first unknown.
    """
    size = blocks.shape[1]
    for n in range(len(owners)):
        block = blocks[owners[n]]
        for i in range(size):
            by_x, by_y = weights[n] * jacobians[n, 0, first + i], weights[n] * jacobians[n, 1, first + i]
            block[i, size] += by_x * errors[n, 0] + by_y * errors[n, 1]
            for j in range(size):
                block[i, j] += by_x * jacobians[n, 0, first + j] + by_y * jacobians[n, 1, first + j]


@compiled
def _reduce(
    starts: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
    errors: np.ndarray,
    jacobians: np.ndarray,
    inverses: np.ndarray,
    point_gradients: np.ndarray,
    has_lens: bool,
    matrix: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
    coupling: np.ndarray,
    unknowns: np.ndarray,
) -> None:
    lens_size = jacobians.shape[2] - LENS if has_lens else 0
    lens_start = len(gradient) - lens_size
    for point in range(len(starts) - 1):
        # The unknowns that this point touches, in rising order, and the Hessian's entries between them and the point.
        count = 0
        for n in range(starts[point], starts[point + 1]):
            for i in range(POSE_SIZE if slots[n] >= 0 else 0):
                unknowns[count] = POSE_SIZE * slots[n] + i
                count += 1
        lens_place = count
        for i in range(lens_size):
            unknowns[count] = lens_start + i
            count += 1
        for i in range(count):
            coupling[0, i] = coupling[1, i] = coupling[2, i] = 0

        pose_place = 0
        for n in range(starts[point], starts[point + 1]):
            pose_size = POSE_SIZE if slots[n] >= 0 else 0
            for i in range(pose_size + lens_size):
                is_pose = i < pose_size
                place = pose_place + i if is_pose else lens_place + i - pose_size
                column = POSE + i if is_pose else LENS + i - pose_size
                row = unknowns[place]
                by_x, by_y = weights[n] * jacobians[n, 0, column], weights[n] * jacobians[n, 1, column]
                gradient[row] += by_x * errors[n, 0] + by_y * errors[n, 1]
                curvature[row] += by_x * jacobians[n, 0, column] + by_y * jacobians[n, 1, column]
                for j in range(3):
                    coupling[j, place] += by_x * jacobians[n, 0, POINT + j] + by_y * jacobians[n, 1, POINT + j]
                for j in range(min(i + 1, pose_size)):
                    entry = by_x * jacobians[n, 0, POSE + j] + by_y * jacobians[n, 1, POSE + j]
                    matrix[row, POSE_SIZE * slots[n] + j] += entry
                for j in range(i + 1 - pose_size):
                    matrix[row, lens_start + j] += by_x * jacobians[n, 0, LENS + j] + by_y * jacobians[n, 1, LENS + j]
            pose_place += pose_size

        inverse, own = inverses[point], point_gradients[point]
        for i in range(count):
            x, y, z = coupling[0, i], coupling[1, i], coupling[2, i]
            a = inverse[0, 0] * x + inverse[0, 1] * y + inverse[0, 2] * z
            b = inverse[1, 0] * x + inverse[1, 1] * y + inverse[1, 2] * z
            c = inverse[2, 0] * x + inverse[2, 1] * y + inverse[2, 2] * z
            row = np.uint64(unknowns[i])
            gradient[row] -= a * own[0] + b * own[1] + c * own[2]
            for j in range(np.uint64(i + 1)):  # unsigned indices skip the check for negative ones
                matrix[row, np.uint64(unknowns[j])] -= a * coupling[0, j] + b * coupling[1, j] + c * coupling[2, j]
