"""The model's path, as a prior for tracking and mapping."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..geometry.trajectory import Trajectory
from ..geometry.transforms import interpolate, is_finite

# The rotation `second_from_first` that the model expects between two frames, which are given by their positions.
ExpectedTurn = Callable[[int, int], np.ndarray]


class Prior:
    """`get` is called only once the path is needed, so the model may still be working when tracking starts."""

    def __init__(self, get: Callable[[], Trajectory]) -> None:
        self._get = get

    @classmethod
    def of(cls, path: Trajectory) -> "Prior":
        return cls(lambda: path)

    @classmethod
    def no_motion(cls) -> "Prior":
        return cls.of(Trajectory(np.eye(4)[None]))

    @cached_property
    def path(self) -> Trajectory:
        path = self._get()
        return path[is_finite(path.world_from_camera)]

    def within(self, first: int, last: int) -> Trajectory:
        """The poses from one frame to another that share a world: those of the segment that has most of them."""
        inside = self.path[(self.path.frame_indices >= first) & (self.path.frame_indices <= last)]
        return inside[inside.segments == np.bincount(inside.segments).argmax()] if len(inside) else inside

    def poses_at(self, indices: np.ndarray) -> np.ndarray:
        """`world_from_camera` for rising frames of one shot. Before the first pose and after the last, it rests."""
        path = self.within(indices[0], indices[-1])
        if len(path) < 2:
            return np.tile(path.world_from_camera[0] if len(path) else np.eye(4), (len(indices), 1, 1))
        return interpolate(path.frame_indices, path.world_from_camera, indices.clip(*path.frame_indices[[0, -1]]))

    def turn(self, before: int, after: int) -> np.ndarray:
        """The rotation `after_from_before` between two frames."""
        if after < before:
            return self.turn(after, before).T
        known = self.path.frame_indices
        first = max(int(np.searchsorted(known, before, side="right")) - 1, 0)
        around = self.path[first : int(np.searchsorted(known, after)) + 1]
        if len(around) < 2 or np.ptp(around.segments):
            return np.eye(3)
        times = np.clip([before, after], *around.frame_indices[[0, -1]])
        poses = interpolate(around.frame_indices, around.world_from_camera, times)
        world_from_before, world_from_after = poses[:, :3, :3]
        return world_from_after.T @ world_from_before
