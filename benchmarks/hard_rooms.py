"""Rooms with what makes a camera hard to track: a long way round, and things that move."""

import numpy as np
from scipy.spatial.transform import Rotation

from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.processing.datasets.rooms.walks import SUBSTEPS
from cambrian_p.processing.geometry.transforms import homogeneous

NUM_MOVERS = 3


class RoundTrip(Room):
    """The walk returns to its start."""

    def _plan_walk(self, steps: int, rng: np.random.Generator) -> np.ndarray:
        return round_trip(steps, rng)


class BusyRoom(Room):
    """Three boxes of a person's size drift about in front of the camera, and hide about a third of the picture."""

    def cast(self, index: int, size_hw: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        return self._frozen_at(index).cast(index, size_hw)

    def render(self, index: int) -> np.ndarray:
        return self._frozen_at(index).render(index)

    def moving_share(self, index: int) -> float:
        return float(np.mean(self.cast(index, self.size_hw)[1] >= len(self.boxes)))

    def _frozen_at(self, index: int) -> Room:
        """A still room with the movers where they are in this frame. It is a copy, as threads render at once."""
        rng = np.random.default_rng([*self.key, NUM_MOVERS])
        rates, phases = rng.uniform(0.5, 1.5, (3, NUM_MOVERS)), rng.uniform(0, 2 * np.pi, (3, NUM_MOVERS))
        across, away, turn = np.sin(rates * self.timestamps[index] + phases)
        half_view = self.size_hw[1] / 2 / self.focal(self.size_hw)
        distance = 1.0 + 0.15 * away
        sideways = (np.linspace(-0.55, 0.55, NUM_MOVERS) + 0.3 * across) * half_view * distance
        in_camera = np.column_stack([sideways, np.full(NUM_MOVERS, 0.1), distance, np.ones(NUM_MOVERS)])
        centres = in_camera @ self.world_from_camera[index, :3].T
        half_sizes = np.tile(half_view * np.array([0.115, 0.6, 0.115]), (NUM_MOVERS, 1))

        frozen = Room.__new__(Room)
        vars(frozen).update(vars(self))
        frozen.boxes = np.vstack([self.boxes, np.column_stack([centres, half_sizes, turn])]).astype(np.float32)
        materials = self.materials[-NUM_MOVERS:].copy()
        materials[:, :, 1], materials[:, :, 6:] = 200, [1.5, 0, 0] * 3  # a fine, bold pattern, which trackers favour
        frozen.materials = np.vstack([self.materials, materials])
        return frozen


def round_trip(count: int, rng: np.random.Generator) -> np.ndarray:
    """Like `hand_held_walk`, but once round an ellipse, looking roughly ahead, and back to the first pose."""
    angle = np.linspace(0, 2 * np.pi, count * SUBSTEPS + 1)

    def sway(size: float) -> np.ndarray:
        cycles = rng.integers(2, max(count // 3, 3), 3)  # whole numbers, so that the end meets the start
        return size * np.sin(angle[:, None] * cycles) @ rng.uniform(-1, 1, 3)

    half_width, half_length = count * rng.uniform(0.015, 0.03, 2)
    positions = np.column_stack([half_width * (1 - np.cos(angle)), sway(0.03), half_length * np.sin(angle)])
    yaw = angle + rng.uniform(-0.5, 0.5) + sway(0.08)
    pitch = rng.uniform(-0.3, 0) + sway(0.04)
    rotations = Rotation.from_euler("YXZ", np.column_stack([yaw, pitch, sway(0.02)])).as_matrix()
    return homogeneous(np.concatenate([rotations, positions[..., None]], -1))
