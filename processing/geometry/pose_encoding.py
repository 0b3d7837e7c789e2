"""The nine numbers that the model predicts for a frame (paper, Section 3.1).

An encoding is `[tx, ty, tz, qx, qy, qz, qw, fov_height, fov_width]` of `camera_from_world`, in OpenCV's axes. Its
translation is not the camera's position.
"""

import numpy as np

from .transforms import from_quaternions, inverse, to_quaternions


def relative_to_first(camera_from_world: np.ndarray) -> np.ndarray:
    """Make the first camera of `(frames, 4, 4)` the world."""
    return camera_from_world @ inverse(camera_from_world[:1])


def encode_poses(camera_from_world: np.ndarray, focal_hw: np.ndarray) -> np.ndarray:
    """`(frames, 4, 4)` and focal lengths `(frames, 2)`, in image heights and widths, to encodings `(frames, 9)`."""
    return np.hstack([camera_from_world[:, :3, 3], to_quaternions(camera_from_world), 2 * np.arctan(0.5 / focal_hw)])


def decode_poses(encodings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `encode_poses`. Focal lengths are NaN where an angle is outside (0, pi), as no pinhole's is."""
    fov = encodings[:, 7:]
    is_pinhole = ((fov > 0) & (fov < np.pi)).all(-1, keepdims=True)
    return from_quaternions(encodings[:, 3:7], encodings[:, :3]), 0.5 / np.tan(np.where(is_pinhole, fov, np.nan) / 2)
