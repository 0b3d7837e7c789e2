"""Joining overlapping windows of poses, each in a world and a scale of its own, by Sim(3)."""

import numpy as np

from .matrices import homogeneous, nearest_rotation

STILL = 1e-9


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
    covariance = np.average(shared[:, :3, :3] @ own[:, :3, :3].transpose(0, 2, 1), axis=0, weights=weights)
    scale = 1.0
    if min(target_size, source_size) > STILL:
        covariance += 0.05 * target.T @ source / (target_size * source_size)
        scale = 1.0 if is_metric else float(target_size / source_size)
    rotation = nearest_rotation(covariance)
    positions = shared[-1, :3, 3] + scale * (window[:, :3, 3] - own[-1, :3, 3]) @ rotation.T
    return homogeneous(np.concatenate([rotation @ window[:, :3, :3], positions[..., None]], -1))


def shared_frames(window: np.ndarray, is_metric: bool) -> list[int]:
    """Which of a full window's frames open the next: the last quarter.

    If the camera hardly moved in those, they could not carry a scale over. Then the first of them gives way to the
    latest frame that was somewhere else, which a long pause hands on from window to window.
    """
    count = min(max(2, len(window) // 4), len(window) - 1)
    shared = list(range(len(window) - count, len(window)))
    distances = np.linalg.norm(window[:, :3, 3] - window[-1, :3, 3], axis=1)
    if not is_metric and count > 1 and distances.max() > STILL:
        shared[0] = min(shared[0], int(np.flatnonzero(distances >= 0.05 * distances.max())[-1]))
    return shared
