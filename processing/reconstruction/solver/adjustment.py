"""Bundle adjustment: poses, points and the lens, moved together until they explain where the points were seen."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from . import schur
from .lens import NUM_PARAMETERS, Lens, LensPrior
from .projection import POINT, Observations, Points, errors, linearize

MIN_DAMPING = 1e-9
STEP_SHARES = (1.0, 0.4, 0.15)
TRACK_NOISE = 0.25  # pixels: the error that a track is expected to have until its own observations say otherwise
NOISE_CONFIDENCE = 4.0  # how many observed coordinates that expectation is worth
OUTLIER_ERROR = 2.0  # pixels, from which a single observation is down-weighted
HOPELESS_NOISE = 0.7  # pixels. A track with much more costs the same however wrong it is, so it pulls on nothing
DEPTH_FREEDOM = 1.0  # how far a point without parallax may move, in usual inverse depths


@dataclass(frozen=True)
class Options:
    lens_prior: LensPrior | None = None  # without one, the lens stays
    hopeless_noise: float = HOPELESS_NOISE


@dataclass(frozen=True)
class Bundle:
    """Every point has an observation, and `seen` is sorted by point and then by camera."""

    world_from_camera: np.ndarray
    points: Points
    lens: Lens
    seen: Observations
    votes: np.ndarray  # (points,): each one's weight, whatever its errors
    hopeless_noise: float

    @cached_property
    def errors(self) -> np.ndarray:
        return errors(self.world_from_camera, self.points, self.lens, self.seen)

    @cached_property
    def fit(self) -> "Fit":
        return Fit.of(self.errors, self.seen.points, self.votes, self.hopeless_noise)

    def linearize(self) -> tuple[np.ndarray, np.ndarray]:
        return linearize(self.world_from_camera, self.points, self.lens, self.seen)


@dataclass(frozen=True)
class Fit:
    """A robust cost in which each track has a noise level of its own (Student's t), within a Cauchy loss.

    A sharp corner then counts for more than a faint one, and a track on a moving object, or one that slides along an
    edge, is down-weighted as a whole.
    """

    cost: float
    weights: np.ndarray  # (observations,), for least squares with the same gradient
    noise: np.ndarray  # (points,), in pixels

    @classmethod
    def of(cls, errors: np.ndarray, points: np.ndarray, votes: np.ndarray, hopeless_noise: float) -> "Fit":
        squares = (errors[:, 0] ** 2 + errors[:, 1] ** 2) / OUTLIER_ERROR**2
        expected = NOISE_CONFIDENCE * TRACK_NOISE**2
        totals = expected + OUTLIER_ERROR**2 * np.bincount(points, np.log1p(squares))
        freedom = NOISE_CONFIDENCE + np.maximum(2 * np.bincount(points) - 3, 0)  # a point's position uses up three
        variances = totals / freedom
        hopelessness = 1 + variances / hopeless_noise**2
        relative_errors = totals / expected / hopelessness * (1 + expected / freedom / hopeless_noise**2)
        cost = (votes * freedom) @ np.log(relative_errors)
        return cls(float(cost), (votes / variances / hopelessness)[points] / (1 + squares), np.sqrt(variances))


class Adjustment:
    """Levenberg-Marquardt on a `Bundle`.

    Args:
        is_free: Which cameras may move.
        usual_inverse_depths: One for each point, which sets how far it may move without parallax.
        lens_prior: Without one, the lens stays.
        turns_only: Whether the cameras keep their positions.
    """

    def __init__(
        self,
        bundle: Bundle,
        is_free: np.ndarray,
        usual_inverse_depths: np.ndarray,
        lens_prior: LensPrior | None = None,
        turns_only: bool = False,
    ) -> None:
        self.bundle, self._is_free = bundle, is_free
        self._slots = np.where(is_free, is_free.cumsum() - 1, -1)[bundle.seen.cameras]
        self._starts = np.searchsorted(bundle.seen.points, np.arange(len(bundle.points.hosts) + 1))
        self._first_depths = bundle.points.coordinates[:, 2]
        self._depth_weights = bundle.votes * (DEPTH_FREEDOM * usual_inverse_depths) ** -2.0
        lens_prior = lens_prior or LensPrior(bundle.lens, np.zeros(NUM_PARAMETERS))
        self._lens_is_free, self._usual_lens = lens_prior.sigmas > 0, lens_prior.lens.parameters()
        self._lens_weights = np.where(self._lens_is_free, lens_prior.sigmas, np.inf) ** -2.0
        pose_is_free = [True] * 3 + [not turns_only] * 3
        self._is_unknown = np.concatenate([np.tile(pose_is_free, is_free.sum()), self._lens_is_free])

    def run(self, max_steps: int, tolerance: float) -> Bundle:
        """Stops once a step lowers the cost by less than the share `tolerance`."""
        damping, cost = MIN_DAMPING, self._cost(self.bundle)
        for _ in range(max_steps):
            try:
                step = -cho_solve(*self._reduced_system(damping), check_finite=False)
            except LinAlgError:
                damping *= 1000
                continue
            # Damping would stall the slow changes that matter most, such as the lens's. A shorter step does not.
            for share in STEP_SHARES:
                moved = self._moved(share * step)
                gain = cost - self._cost(moved)
                if gain > -tolerance * cost:
                    break
            if gain > 0:
                self.bundle, cost = moved, cost - gain
            if abs(gain) <= tolerance * cost:
                break
            damping = max(damping / 10, MIN_DAMPING) if gain > 0 else damping * 1000
        return self.bundle

    def lens_sigmas(self) -> np.ndarray:
        """The standard error of each lens parameter, were all errors independent. It is 0 for one that stays."""
        factor, _ = self._reduced_system(MIN_DAMPING)
        columns = np.eye(len(self._is_unknown), NUM_PARAMETERS, NUM_PARAMETERS - len(self._is_unknown))
        return np.sqrt(cho_solve(factor, columns)[-NUM_PARAMETERS:].diagonal()) * self._lens_is_free

    def _cost(self, bundle: Bundle) -> float:
        depth_cost = self._depth_weights @ (bundle.points.coordinates[:, 2] - self._first_depths) ** 2
        return bundle.fit.cost + depth_cost + self._lens_weights @ (bundle.lens.parameters() - self._usual_lens) ** 2

    def _point_systems(
        self, bundle: Bundle, errors: np.ndarray, jacobians: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of each point's Hessian, and its gradient."""
        inverse_depths = bundle.points.coordinates[:, 2]
        blocks = np.zeros((len(inverse_depths), 3, 4))
        schur.add_blocks(bundle.seen.points, POINT, self.bundle.fit.weights, errors, jacobians, blocks)
        blocks[:, 2, 2] += self._depth_weights
        blocks[:, 2, 3] += self._depth_weights * (inverse_depths - self._first_depths)
        is_at_infinity = (inverse_depths <= 0) & (blocks[:, 2, 3] > 0)
        blocks[is_at_infinity, 2, 2] *= 1e6  # it would go on to negative depths, so it stays
        return _invert(blocks[:, :, :3] + 1e-6 * np.eye(3)), np.ascontiguousarray(blocks[:, :, 3])

    def _with_better_points(self, bundle: Bundle, errors: np.ndarray, jacobians: np.ndarray) -> Bundle:
        inverses, gradients = self._point_systems(bundle, errors, jacobians)
        coordinates = bundle.points.coordinates - np.einsum("pij,pj->pi", inverses, gradients)
        coordinates[:, 2] = coordinates[:, 2].clip(0)
        return replace(bundle, points=replace(bundle.points, coordinates=coordinates))

    def _reduced_system(self, damping: float) -> tuple[tuple[np.ndarray, bool], np.ndarray]:
        """The Cholesky factor and the gradient, for the cameras and the lens."""
        bundle = self.bundle
        _, jacobians = bundle.linearize()
        inverses, gradients = self._point_systems(bundle, bundle.errors, jacobians)
        arrays = self._starts, self._slots, bundle.fit.weights, bundle.errors, jacobians, inverses, gradients
        system = schur.reduce(*arrays, int(self._is_free.sum()), bool(self._lens_is_free.any()))
        matrix, gradient, diagonal = system.matrix, system.gradient, damping * system.curvature + 1e-9
        diagonal[-NUM_PARAMETERS:] += self._lens_weights
        gradient[-NUM_PARAMETERS:] += self._lens_weights * (bundle.lens.parameters() - self._usual_lens)
        stays = ~self._is_unknown
        matrix[stays], matrix[:, stays], gradient[stays], diagonal[stays] = 0, 0, 0, 1
        matrix[np.diag_indices_from(matrix)] += diagonal
        return cho_factor(matrix.T, overwrite_a=True, check_finite=False), gradient

    def _moved(self, step: np.ndarray) -> Bundle:
        bundle = self.bundle
        poses = bundle.world_from_camera.copy()
        poses[self._is_free] = moved_poses(poses[self._is_free], step[:-NUM_PARAMETERS].reshape(-1, 6))
        lens = bundle.lens.moved(step[-NUM_PARAMETERS:]) if self._lens_is_free.any() else bundle.lens
        # Points move with their hosts, and are then solved again. That allows far longer steps than moving
        # them by the linear model does.
        coordinates = bundle.points.coordinates * [*(bundle.lens.focal_xy / lens.focal_xy), 1]
        moved_points = Points(coordinates, bundle.points.hosts, poses)
        moved = replace(bundle, world_from_camera=poses, points=moved_points, lens=lens)
        return self._with_better_points(moved, *moved.linearize())


def moved_poses(world_from_camera: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Each step is a rotation vector and a shift, in the camera's own axes."""
    before_from_after = np.tile(np.eye(4), (len(steps), 1, 1))
    before_from_after[:, :3, 3] = steps[:, 3:]
    for pose, step in zip(before_from_after, steps, strict=True):
        pose[:3, :3] = cv2.Rodrigues(step[:3])[0]
    return world_from_camera @ before_from_after


def _invert(matrices: np.ndarray) -> np.ndarray:
    """Symmetric 3x3 matrices, by their cofactors. That is ten times as fast as `np.linalg.inv`."""
    (a, b, c), (_, d, e), (_, _, f) = matrices.transpose(1, 2, 0)
    xx, xy, xz, yy, yz, zz = d * f - e * e, c * e - b * f, b * e - c * d, a * f - c * c, b * c - a * e, a * d - b * b
    return (np.stack([xx, xy, xz, xy, yy, yz, xz, yz, zz], 1) / (a * xx + b * xy + c * xz)[:, None]).reshape(-1, 3, 3)
