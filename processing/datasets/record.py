"""The one record that every data set reader returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..geometry.trajectory import Trajectory
from ..geometry.transforms import NUM_COEFFICIENTS, back_project, check_rigid, five_coefficients, inverse, is_finite
from ..video.sources import FrameSource, ImageSequence


@dataclass(frozen=True)
class PosedClip:
    """The frames of a clip that have a pose. OpenCV axes.

    Args:
        frames: All of the clip's frames, posed or not. No pixels are decoded until asked for.
        frame_indices: Which of them each pose belongs to, rising.
        camera_from_world: `(poses, 4, 4)`.
        intrinsics: `(poses, 3, 3)` in pixels of the frames; NaN where unknown.
        is_metric: False if translation is known only up to scale.
        format: The reader's name, which chooses the default sampling.
        depth: Reads the depth map of a frame index, in the poses' units with 0 for missing; None if it has none.
        covisibility: An `.npy` of overlaps between all `frames`, and the least overlap that makes two neighbours.
        distortion: `(poses, 8)`: OpenCV's k1, k2, p1, p2 and k3 to k6; None if the layout gives none.
    """

    frames: FrameSource
    frame_indices: np.ndarray
    camera_from_world: np.ndarray
    intrinsics: np.ndarray
    is_metric: bool
    format: str
    depth: Callable[[int], np.ndarray | None] | None = None
    covisibility: tuple[Path, float] | None = None
    distortion: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.frame_indices)

    @property
    def timestamps(self) -> np.ndarray:
        return self.frames.timestamps[self.frame_indices]

    @property
    def frame_paths(self) -> tuple[Path, ...] | None:
        """The posed frames' image files; None if they are in a video, whose path is `frames.name`."""
        if not isinstance(self.frames, ImageSequence):
            return None
        return tuple(Path(self.frames.images[index]) for index in self.frame_indices)

    def select(self, keep: np.ndarray) -> "PosedClip":
        arrays = ("frame_indices", "camera_from_world", "intrinsics", "distortion")
        return replace(self, **{name: array[keep] for name in arrays if (array := getattr(self, name)) is not None})

    def trajectory(self) -> Trajectory:
        poses, size_hw = inverse(self.camera_from_world), self.frames.size_hw
        path = Trajectory(poses, self.intrinsics, size_hw, self.frame_indices, self.timestamps, self.is_metric)
        return path if self.distortion is None else replace(path, distortion=five_coefficients(self.distortion))


def posed_clip(
    format: str,
    frames: FrameSource,
    camera_from_world: np.ndarray,
    intrinsics: np.ndarray | None,
    is_metric: bool,
    frame_indices: np.ndarray | None = None,
    depth: Callable[[int], np.ndarray | None] | None = None,
    distortion: ArrayLike | None = None,
) -> PosedClip:
    """Check a reader's findings, and leave out the frames whose pose is not finite."""
    count = len(camera_from_world)
    if frame_indices is None and count != len(frames):
        raise ValueError(f"{frames.name} has {len(frames)} frames but {count} poses; give one pose for each frame.")
    indices = np.arange(count) if frame_indices is None else frames.checked(frame_indices)
    intrinsics = np.broadcast_to(np.nan if intrinsics is None else intrinsics, (count, 3, 3))
    clip = PosedClip(frames, indices, camera_from_world, intrinsics, bool(is_metric), format, depth)
    if distortion is not None:  # for all poses or for each, with as many coefficients as the lens model has
        given = np.atleast_2d(np.asarray(distortion, float))
        padded = np.pad(given, ((0, 0), (0, NUM_COEFFICIENTS - given.shape[1])))
        clip = replace(clip, distortion=np.broadcast_to(padded, (count, NUM_COEFFICIENTS)))
    clip = clip.select(is_finite(camera_from_world))
    if not len(clip):
        raise ValueError(f"{frames.name} has no frame with a finite pose; check its pose files.")
    check_rigid(camera_from_world, frames.name)
    return clip


def mean_point_distance(camera_from_world: np.ndarray, intrinsics: np.ndarray, depths: Iterable[np.ndarray]) -> float:
    """The unit of the released recipes: how far the valid depth points are from the first camera, on average.

    `intrinsics` are in pixels of the depth maps.
    """
    total, count = 0.0, 0
    first_from_camera = camera_from_world[0] @ inverse(camera_from_world)
    for pose, matrix, depth in zip(first_from_camera, intrinsics, depths, strict=True):
        rows, columns = np.nonzero(np.isfinite(depth) & (depth > 0))
        points = back_project(columns, rows, depth[rows, columns], matrix)
        total += np.linalg.norm(points @ pose[:3, :3].T + pose[:3, 3], axis=1).sum()
        count += len(rows)
    return total / (count + 1e-3)
