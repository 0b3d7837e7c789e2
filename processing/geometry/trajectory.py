"""A camera's path through a video."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..video.sources import FrameSource
from .formats.writing import write_trajectory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PER_FRAME = (
    *("world_from_camera", "intrinsics", "frame_indices", "timestamps", "segments", "is_measured", "distortion"),
    *("frame_names", "frame_sizes_hw"),
)


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Axes are OpenCV's: x right, y down, z forward.

    Args:
        world_from_camera: `(frames, 4, 4)`. The last column is the camera's position.
        intrinsics: `(frames, 3, 3)` in pixels of the upright source frames; NaN where unknown.
        size_hw: Of those frames, if known.
        frame_indices: Each pose's frame in the source.
        timestamps: Seconds.
        is_metric: Whether positions are metres. If not, their scale is arbitrary.
        segments: Rises by one at each scene cut. Poses of different segments share no world.
        is_measured: Which poses were measured from the video's pixels. The others are a model's guess.
        distortion: `(frames, 5)`: OpenCV's k1, k2, p1, p2 and k3.
        frame_names, frame_sizes_hw: Of each pose's image file, if the video is a folder of them.
        frame_folder: That folder. It is not saved.
    """

    world_from_camera: np.ndarray
    intrinsics: np.ndarray = None  # type: ignore[assignment]
    size_hw: tuple[int, int] | None = None
    frame_indices: np.ndarray = None  # type: ignore[assignment]
    timestamps: np.ndarray = None  # type: ignore[assignment]
    is_metric: bool = False
    segments: np.ndarray = None  # type: ignore[assignment]
    is_measured: np.ndarray = None  # type: ignore[assignment]
    distortion: np.ndarray = None  # type: ignore[assignment]
    frame_names: np.ndarray | None = None
    frame_sizes_hw: np.ndarray | None = None
    frame_folder: Path | None = None

    def __post_init__(self) -> None:
        count = len(self.world_from_camera)
        indices = np.arange(count) if self.frame_indices is None else self.frame_indices
        defaults = {
            "world_from_camera": np.empty((count, 4, 4)),
            "intrinsics": np.full((count, 3, 3), np.nan),
            "frame_indices": np.arange(count),
            "timestamps": np.asarray(indices, float),
            "segments": np.zeros(count, np.int64),
            "is_measured": np.zeros(count, bool),
            "distortion": np.zeros((count, 5)),
        }
        if self.frame_names is not None:
            defaults["frame_names"] = np.asarray(self.frame_names, str)
        if self.frame_sizes_hw is not None:
            defaults["frame_sizes_hw"] = np.empty((count, 2), np.int64)
        for name, default in defaults.items():
            value = default if getattr(self, name) is None else np.asarray(getattr(self, name), default.dtype)
            if value.shape != (count, *default.shape[1:]):
                raise ValueError(f"{name} has shape {value.shape}, but should have {(count, *default.shape[1:])}.")
            object.__setattr__(self, name, value)
        object.__setattr__(self, "size_hw", None if self.size_hw is None else tuple(map(int, self.size_hw)))
        object.__setattr__(self, "is_metric", bool(self.is_metric))

    def __len__(self) -> int:
        return len(self.world_from_camera)

    def __getitem__(self, frames: slice | np.ndarray) -> "Trajectory":
        chosen: dict[str, Any] = {name: getattr(self, name)[frames] for name in _arrays_of(self)}
        return replace(self, **chosen)

    @staticmethod
    def concatenate(parts: Sequence["Trajectory"]) -> "Trajectory":
        joined: dict[str, Any] = dict.fromkeys(_PER_FRAME)
        for name in set.intersection(*map(_arrays_of, parts)):
            joined[name] = np.concatenate([getattr(part, name) for part in parts])
        return replace(parts[0], **joined)

    def with_files(self, source: FrameSource) -> "Trajectory":
        """With the names and sizes of the source's image files, if it has any."""
        files = source.files(self.frame_indices)
        if not files or len({file.parent for file in files}) > 1:
            return self
        names, sizes_hw = np.array([file.name for file in files]), source.sizes_hw(self.frame_indices)
        return replace(self, frame_names=names, frame_sizes_hw=sizes_hw, frame_folder=files[0].parent.absolute())

    def starting_at(self, world_from_first: np.ndarray) -> "Trajectory":
        """The same path, moved as a whole so that its first pose is this one."""
        new_from_old = world_from_first @ np.linalg.inv(self.world_from_camera[0])
        return replace(self, world_from_camera=new_from_old @ self.world_from_camera)

    @property
    def positions(self) -> np.ndarray:
        return self.world_from_camera[:, :3, 3]

    def save(self, path: str | Path, format: str | None = None) -> None:
        """Write `tum`, `kitti`, `colmap`, `transforms`, `json`, `npz` or `glb`. By default the name decides."""
        write_trajectory(self, Path(path), format)

    @classmethod
    def load(cls, path: str | Path) -> "Trajectory":
        """Read anything that `save` writes but `glb`, and other programs' tables of poses (see docs/formats.md)."""
        from .formats.reading import StoredTrajectory

        return StoredTrajectory.read(Path(path)).trajectory

    def plot(
        self,
        path: str | Path | None = None,
        reference: "Trajectory | None" = None,
        title: str = "",
        frames: Sequence[np.ndarray] | np.ndarray | None = None,
        unrefined: "Trajectory | None" = None,
    ) -> "Figure":
        """Draw the path and viewing directions, under some `frames`. Returns the figure.

        A `reference` and an `unrefined` path must be in the same world.
        """
        from .plotting import plot_path

        return plot_path(self, None if path is None else Path(path), reference, title, frames, unrefined)


def _arrays_of(trajectory: Trajectory) -> set[str]:
    return {name for name in _PER_FRAME if getattr(trajectory, name) is not None}
