"""A room, built around the walk through it so that the camera never meets a wall."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...geometry.transforms import pinhole
from ...video.sources import FrameLoader, FrameSource
from ..record import PosedClip
from .render import cast, shade
from .textures import COUNT, SIDE, texture_atlas
from .walks import STEP, SUBSTEPS, hand_held_walk

SPLITS = ("train", "test")
RATES = (5, 10, 15, 25, 30, 50, 75, 150)  # frames a second; the last is every moment of the walk
_LEGS = [(x, 0.33, z, 0.035, 0.33, 0.035) for x in (-0.4, 0.4) for z in (-0.25, 0.25)]
# Each object's colour and its parts: a centre (x, height above the floor, z) and half sizes, in metres.
OBJECTS: dict[str, tuple[tuple[float, ...], list[tuple[float, ...]]]] = {
    "red crate": ((0.85, 0.08, 0.08), [(0, 0.25, 0, 0.25, 0.25, 0.25)]),
    "green cabinet": ((0.08, 0.65, 0.12), [(0, 0.6, 0, 0.3, 0.6, 0.2)]),
    "blue table": ((0.1, 0.2, 0.9), [(0, 0.7, 0, 0.45, 0.05, 0.3), *_LEGS]),
    "yellow pillar": ((0.95, 0.85, 0.08), [(0, 0.9, 0, 0.11, 0.9, 0.11)]),
    "purple chair": ((0.6, 0.1, 0.8), [(0, 0.22, 0, 0.22, 0.22, 0.22), (0, 0.68, 0.19, 0.22, 0.24, 0.03)]),
}


@dataclass(frozen=True)
class Placed:
    name: str
    position_xz: np.ndarray
    boxes: range


class Room(FrameSource):
    """The frames of one walk. A split and a seed give the same room at any `size_hw` and `fps`; splits share none."""

    def __init__(
        self, split: str, seed: int, size_hw: tuple[int, int] = (240, 320), seconds: float = 1.4, fps: int = 30
    ) -> None:
        if split not in SPLITS or seed < 0 or seconds < STEP or fps not in RATES:
            raise ValueError(
                f"A room needs a split of {SPLITS}, a seed from 0, {STEP} s or more, and an fps of {RATES}."
            )
        self.key = SPLITS.index(split), seed
        self.name, self.size_hw, self.fps = f"{split} room {seed}", size_hw, fps
        rng = np.random.default_rng(self.key)
        self._walk = self._plan_walk(round(seconds / STEP), rng)
        self.world_from_camera = self._walk[:: RATES[-1] // fps]
        self.timestamps = np.arange(len(self.world_from_camera)) / fps
        self.half_view = np.tan(np.radians(rng.triangular(38, 47, 64)) / 2)  # across the shorter side

        self.path = self._walk[:: SUBSTEPS // 3, [0, 2], 3]
        self.low, self.high = self.path.min(0) - rng.uniform(1.2, 5, 2), self.path.max(0) + rng.uniform(1.2, 5, 2)
        self.floor, ceiling = rng.uniform(1.0, 1.7), -rng.uniform(0.9, 2)
        (x, z), (half_x, half_z) = (self.low + self.high) / 2, (self.high - self.low) / 2
        boxes = [[x, (self.floor + ceiling) / 2, z, half_x, (self.floor - ceiling) / 2, half_z, 0]]
        self.objects = self._place_objects(boxes, rng)
        self.boxes = np.vstack([boxes, self._clutter(rng), self._wall_things(rng)]).astype(np.float32)
        self.materials = self._materials(rng)
        lamp = rng.uniform([self.low[0], ceiling + 0.2, self.low[1]], [self.high[0], 0, self.high[1]])
        self.light = np.array([*lamp, rng.uniform(0.3, 2), rng.uniform(0.45, 0.95), rng.uniform(0, 0.4)])
        flicker, rate, phase = rng.uniform(0, 0.2), rng.uniform(0.2, 1.5), rng.uniform(0, 7)
        self.exposure = np.exp(flicker * np.sin(self.timestamps / STEP * rate + phase))

    def _plan_walk(self, steps: int, rng: np.random.Generator) -> np.ndarray:
        return hand_held_walk(steps, rng)

    def _clearance(self, points_xz: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points_xz[:, None] - self.path, axis=-1).min(1)

    def _in_view(self, count: int, reach: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
        """Floor positions in front of the camera at random moments."""
        poses = self._walk[rng.integers(len(self._walk), size=count)]
        bearing = np.arctan2(poses[:, 0, 2], poses[:, 2, 2]) + rng.uniform(-0.45, 0.45, count)
        directions = np.column_stack([np.sin(bearing), np.cos(bearing)])
        return poses[:, [0, 2], 3] + rng.uniform(*reach, (count, 1)) * directions

    def _place_objects(self, boxes: list[list[float]], rng: np.random.Generator) -> list[Placed]:
        several, *single = rng.permutation(list(OBJECTS)).tolist()[:4]
        # More objects are more often hidden, so more are placed, to balance the counts that can be asked for.
        names = [several] * rng.choice([1, 2, 3], p=[0.25, 0.3, 0.45]) + single if rng.random() < 0.7 else []
        spots = self._in_view(40, (1.5, 4.5), rng)
        spots = spots[(self._clearance(spots) > 1) & ((spots > self.low + 0.4) & (spots < self.high - 0.4)).all(1)]
        placed: list[Placed] = []
        for name in names:
            if not len(spots):
                break
            spot, yaw, parts = spots[0], rng.uniform(0, 2 * np.pi), OBJECTS[name][1]
            spots = spots[np.linalg.norm(spots - spot, axis=1) > 0.85]
            placed.append(Placed(name, spot, range(len(boxes), len(boxes) + len(parts))))
            cos, sin = np.cos(yaw), np.sin(yaw)
            for x, y, z, *half in parts:
                boxes.append([spot[0] + cos * x + sin * z, self.floor - y, spot[1] - sin * x + cos * z, *half, yaw])
        return placed

    def _clutter(self, rng: np.random.Generator) -> np.ndarray:
        """Unnamed furniture, and small things at any height, which give parallax."""
        count = int(rng.integers(6, 26)) * max(1, len(self._walk) // (20 * SUBSTEPS))
        spots = self._in_view(count, (0.8, 5.5), rng)
        half = np.exp(rng.uniform(np.log(0.03), np.log(0.7), (count, 3)))
        lift = np.where(rng.random(count) < 0.5, 0, rng.uniform(0, 1.8, count))
        yaw = np.where(rng.random(count) < 0.5, 0, rng.uniform(0, np.pi, count))
        radius = np.hypot(half[:, 0], half[:, 2])
        free = self._clearance(spots) > radius + 0.5
        for placed in self.objects:
            free &= np.linalg.norm(spots - placed.position_xz, axis=1) > radius + 0.3
        return np.column_stack([spots[:, 0], self.floor - lift - half[:, 1], spots[:, 1], half, yaw])[free]

    def _wall_things(self, rng: np.random.Generator) -> np.ndarray:
        """Pictures, doors, windows and shelves."""
        count = rng.integers(8, 30)
        spots, half = rng.uniform(self.low, self.high, (count, 2)), rng.uniform(0.1, 0.8, (count, 3))
        rows, axis = np.arange(count), rng.integers(2, size=count)
        spots[rows, axis] = np.where(rng.random(count) < 0.5, self.low[axis], self.high[axis])
        half[rows, 2 * axis] = rng.choice([0.02, 0.3], count)
        return np.column_stack([spots[:, 0], self.floor - rng.uniform(0.2, 2.2, count), spots[:, 1], half, 0 * rows])

    def _materials(self, rng: np.random.Generator) -> np.ndarray:
        count = len(self.boxes) + 6
        texels = SIDE / np.exp(rng.uniform(np.log(0.8), np.log(7), count))
        turn = np.where(rng.random(count) < 0.7, 0, rng.uniform(0, np.pi, count))
        colours = rng.uniform(0.1, 0.95, (count, 1)) * np.exp(rng.normal(0, rng.uniform(0.05, 0.25), (count, 3)))
        contrast = np.exp(rng.uniform(np.log(0.15), np.log(1.8), (count, 1, 1)))
        mixing = contrast * (np.array([1, 0, 0]) + rng.uniform(0.05, 0.3) * rng.normal(size=(count, 3, 3)))
        for placed in self.objects:
            colours[placed.boxes], mixing[placed.boxes] = OBJECTS[placed.name][0], [0.5, 0, 0]
        table = np.column_stack([rng.integers(COUNT, size=count), texels, turn, colours, mixing.reshape(-1, 9)])
        materials = np.repeat(table[:-6, None], 6, 1).astype(np.float32)
        materials[0] = table[-6:]
        return materials

    def focal(self, size_hw: tuple[int, int]) -> float:
        return min(size_hw) / 2 / self.half_view

    def cast(self, index: int, size_hw: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The depth at each pixel, in metres, and the box seen there."""
        return cast(self.boxes, self.world_from_camera[index], self.focal(size_hw), *size_hw)

    def depth(self, index: int) -> np.ndarray:
        """At a quarter of the frames' size where that is exact, which is enough for the auxiliary outputs."""
        shrink = 1 if self.size_hw[0] % 4 or self.size_hw[1] % 4 else 4
        return self.cast(index, (self.size_hw[0] // shrink, self.size_hw[1] // shrink))[0]

    def render(self, index: int) -> np.ndarray:
        view = self.world_from_camera[index], self.focal(self.size_hw), *self.cast(index, self.size_hw)
        return shade(self.boxes, self.materials, texture_atlas(), self.light, *view, self.exposure[index])

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        return (partial(self.render, index) for index in indices)

    @property
    def posed(self) -> PosedClip:
        (height, width), focal = self.size_hw, self.focal(self.size_hw)
        intrinsics = np.broadcast_to(pinhole(focal, focal, width / 2, height / 2), (len(self), 3, 3))
        poses = np.linalg.inv(self.world_from_camera)
        return PosedClip(self, np.arange(len(self)), poses, intrinsics, True, "rooms", self.depth)
