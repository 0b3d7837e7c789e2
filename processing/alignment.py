"""Bringing one camera path onto another."""

import numpy as np

from .matrices import homogeneous, nearest_rotation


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
        orientations = (reference[:, :3, :3] @ estimate[:, :3, :3].transpose(0, 2, 1)).mean(0)
        covariance = covariance + (1e-6 * singular[0] if status == "straight" else 1) * orientations
    rotation = nearest_rotation(covariance)
    turned = source @ rotation.T
    scale = max((target * turned).sum() / (source**2).sum(), 0.0) if with_scale and source.any() else 1.0
    positions = scale * turned + reference[:, :3, 3].mean(0)
    return homogeneous(np.concatenate([rotation @ estimate[:, :3, :3], positions[..., None]], -1)), float(scale), status


def _centred(positions: np.ndarray) -> np.ndarray:
    """All zeros if they differ only by rounding, which would otherwise be scaled up as if it were motion."""
    centred = positions - positions.mean(0)
    return centred * (np.abs(centred).max() > 1e-12 * max(np.abs(positions).max(), 1e-3))
