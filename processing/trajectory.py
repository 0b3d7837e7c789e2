"""A camera's path through a video."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from .plotting import plot_path
from .trajectory_files import read_trajectory, write_trajectory

_PER_FRAME = ("world_from_camera", "intrinsics", "frame_indices", "timestamps", "segments")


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
    """

    world_from_camera: np.ndarray
    intrinsics: np.ndarray = None  # type: ignore[assignment]
    size_hw: tuple[int, int] | None = None
    frame_indices: np.ndarray = None  # type: ignore[assignment]
    timestamps: np.ndarray = None  # type: ignore[assignment]
    is_metric: bool = False
    segments: np.ndarray = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        count = len(self.world_from_camera)
        indices = np.arange(count) if self.frame_indices is None else self.frame_indices
        defaults = (
            np.empty((count, 4, 4)),
            np.full((count, 3, 3), np.nan),
            np.arange(count),
            np.asarray(indices, float),
        )
        for name, default in zip(_PER_FRAME, (*defaults, np.zeros(count, np.int64)), strict=True):
            value = default if getattr(self, name) is None else np.asarray(getattr(self, name), default.dtype)
            if value.shape != (count, *default.shape[1:]):
                raise ValueError(f"{name} has shape {value.shape}, but should have {(count, *default.shape[1:])}.")
            object.__setattr__(self, name, value)
        object.__setattr__(self, "size_hw", None if self.size_hw is None else tuple(map(int, self.size_hw)))
        object.__setattr__(self, "is_metric", bool(self.is_metric))

    def __len__(self) -> int:
        return len(self.world_from_camera)

    def __getitem__(self, frames: slice | np.ndarray) -> "Trajectory":
        return replace(self, **{name: getattr(self, name)[frames] for name in _PER_FRAME})

    @staticmethod
    def concatenate(parts: Sequence["Trajectory"]) -> "Trajectory":
        joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _PER_FRAME}
        return replace(parts[0], **joined)

    @property
    def positions(self) -> np.ndarray:
        return self.world_from_camera[:, :3, 3]

    def save(self, path: str | Path, format: str | None = None) -> None:
        """Write `tum`, `kitti`, `colmap`, `transforms`, `json` or `npz`. By default the name decides."""
        write_trajectory(self, Path(path), format)

    @classmethod
    def load(cls, path: str | Path) -> "Trajectory":
        """Read anything that `save` writes, and EuRoC or flattened 4x4 text."""
        return cls.from_fields(read_trajectory(Path(path)), path)

    @classmethod
    def from_fields(cls, values: dict[str, Any], path: str | Path) -> "Trajectory":
        try:
            return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a valid trajectory: {error}") from error

    def plot(
        self, path: str | Path | None = None, reference: "Trajectory | None" = None, title: str = "", frames: Any = None
    ) -> Any:
        """Draw the path and viewing directions, over a `reference` in the same world and under some `frames`.

        Returns the figure."""
        return plot_path(self, None if path is None else Path(path), reference, title, frames)
