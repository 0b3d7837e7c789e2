"""Similarity alignment: of a path to a reference, and of each window of a long video to the one before."""

import numpy as np

from .transforms import homogeneous, nearest_rotation

STILL = 1e-9  # a camera that moves less than this stands still


def align(reference: np.ndarray, estimate: np.ndarray, with_scale: bool = True) -> tuple[np.ndarray, float, str]:
    """Move `estimate` onto `reference`, both `world_from_camera`, by the similarity that best fits their positions.

    This is Umeyama's method. Returns the moved poses, the scale, and a status: `ok`; or `straight` or
    `still`, where the positions do not fix the alignment and the orientations do.
    """
    target, source = (_centred(poses[:, :3, 3]) for poses in (reference, estimate))
    covariance = target.T @ source
    singular = np.linalg.svd(covariance, compute_uv=False)
    status = "still" if singular[0] < 1e-20 else "straight" if singular[1] < 1e-10 * singular[0] else "ok"
    if status != "ok":  # a slight pull from the orientations settles what the positions leave open
        covariance = covariance + (1e-6 * singular[0] if status == "straight" else 1) * _mean_turn(reference, estimate)
    rotation = nearest_rotation(covariance)
    turned = source @ rotation.T
    scale = max((target * turned).sum() / (source**2).sum(), 0.0) if with_scale and source.any() else 1.0
    return _moved(estimate, rotation, scale * turned + reference[:, :3, 3].mean(0)), float(scale), status


def join_window(shared: np.ndarray, window: np.ndarray, is_metric: bool) -> np.ndarray:
    """Move a window's `world_from_camera` into the world in which its first frames have the poses `shared`.

    The rotation comes mostly from the cameras' orientations, which fix it even if the camera stands still or moves in
    a line. The last shared frame keeps its position, so that the path does not jump. Metres are never rescaled.
    """
    if not len(shared):
        return window
    own = window[: len(shared)]
    target, source = (poses[:, :3, 3] - poses[-1, :3, 3] for poses in (shared, own))
    target_size, source_size = np.linalg.norm(target), np.linalg.norm(source)
    weights = np.arange(1, len(shared) + 1) ** 2  # errors grow with the distance from the join
    covariance = _mean_turn(shared, own, weights)
    scale = 1.0
    if min(target_size, source_size) > STILL:
        covariance += 0.05 * target.T @ source / (target_size * source_size)
        scale = 1.0 if is_metric else float(target_size / source_size)
    rotation = nearest_rotation(covariance)
    return _moved(window, rotation, shared[-1, :3, 3] + scale * (window[:, :3, 3] - own[-1, :3, 3]) @ rotation.T)


def shared_frames(window: np.ndarray, is_metric: bool) -> list[int]:
    """Which of a full window's frames open the next: the last quarter.

    If the camera hardly moved in those, they cannot fix the next window's scale. Then the first of them is replaced by
    the latest frame that was taken somewhere else. During a long pause, every window shares that same frame.
    """
    count = min(max(2, len(window) // 4), len(window) - 1)
    shared = list(range(len(window) - count, len(window)))
    distances = np.linalg.norm(window[:, :3, 3] - window[-1, :3, 3], axis=1)
    if not is_metric and count > 1 and distances.max() > STILL:
        shared[0] = min(shared[0], int(np.flatnonzero(distances >= 0.05 * distances.max())[-1]))
    return shared


def _centred(positions: np.ndarray) -> np.ndarray:
    """All zeros if they differ only by rounding, which would otherwise be scaled up as if it were motion."""
    centred = positions - positions.mean(0)
    return centred * (np.abs(centred).max() > 1e-12 * max(np.abs(positions).max(), 1e-3))


def _mean_turn(reference: np.ndarray, estimate: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The mean of the rotations that take each estimated camera's orientation to the reference's."""
    return np.average(reference[:, :3, :3] @ estimate[:, :3, :3].transpose(0, 2, 1), axis=0, weights=weights)


def _moved(poses: np.ndarray, rotation: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return homogeneous(np.concatenate([rotation @ poses[:, :3, :3], positions[..., None]], -1))
