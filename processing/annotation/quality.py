"""Which of an engine's paths are fit to train on."""

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from ..geometry.trajectory import Trajectory
from ..geometry.transforms import is_finite
from .records import Rejection
from .settings import AnnotationSettings

MIN_POSES = 8  # in a segment
MAX_FOCAL_ERROR = 0.1  # between two findings about one camera
JUMP_SPEED = 10  # times the usual speed around that moment
JUMP_LENGTH = 0.1  # of the path's RMS spread; shorter steps are a resting camera's noise
JUMP_DEG, JUMP_DEG_PER_SECOND = 30, 360


def usable(paths: list[Trajectory], frames: int, settings: AnnotationSettings) -> list[Trajectory]:
    """The paths without a fault. Raises `Rejection` unless they cover enough of the `frames` that the engine saw."""
    faults = [fault(path, settings) for path in paths]
    kept = [path for path, found in zip(paths, faults, strict=True) if found is None]
    posed = sum(map(len, kept))
    if kept and posed >= settings.min_posed * frames:
        return kept
    detail = f"{posed} of {frames} frames have a pose; the camera may be still, or only turn, or see too little"
    raise next(filter(None, faults), Rejection("too few poses", detail))


def fault(path: Trajectory, settings: AnnotationSettings) -> Rejection | None:
    if len(path) < MIN_POSES:
        return Rejection("too few poses", f"a path has only {len(path)}")
    if len(lost := path.frame_indices[~is_finite(path.world_from_camera)]):
        return Rejection("non-finite poses", f"first at frame {lost[0]}")

    assert path.size_hw is not None
    focal = path.intrinsics[:, [1, 0], [1, 0]].T  # NaN, and so never wrong, for a camera that is no pinhole
    fov_deg = np.degrees(2 * np.arctan2(max(path.size_hw) / 2, focal))
    if (wrong := (fov_deg < settings.min_fov_deg) | (fov_deg > settings.max_fov_deg)).any():
        detail = f"{focal[wrong][0]:.0f} pixels, a view of {fov_deg[wrong][0]:.0f} degrees across the longer side"
        return Rejection("implausible focal length", detail)

    if len(rows := jumps(path)):
        return Rejection("jump", f"between frames {path.frame_indices[rows[0]]} and {path.frame_indices[rows[0] + 1]}")
    return None


def jumps(path: Trajectory) -> np.ndarray:
    """The rows after which the camera moves or turns as no camera does."""
    seconds = np.diff(path.timestamps).clip(1e-3)
    steps = np.linalg.norm(np.diff(path.positions, axis=0), axis=1)
    usual = median_filter(steps / seconds, 9, mode="mirror")
    leaps = (steps / seconds > JUMP_SPEED * usual) & (steps > JUMP_LENGTH * spread(path))
    rotations = Rotation.from_matrix(path.world_from_camera[:, :3, :3])
    turns_deg = np.degrees((rotations[:-1].inv() * rotations[1:]).magnitude())
    return np.flatnonzero(leaps | (turns_deg > np.maximum(JUMP_DEG, JUMP_DEG_PER_SECOND * seconds)))


def spread(path: Trajectory) -> float:
    """The RMS distance of the positions from their mean."""
    return float(np.sqrt(path.positions.var(0).sum()))


def focal_error(path: Trajectory, intrinsics: np.ndarray) -> float:
    return float(np.median(np.abs(path.intrinsics[:, 0, 0] / intrinsics[0, 0] - 1)))
