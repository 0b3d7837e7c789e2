"""Hand-held camera motion. The world's y axis points down, and the first camera is at its origin."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from ...geometry.transforms import homogeneous

STEP = 0.2  # seconds: the time between two of the eight frames that a default room's questions are about
SUBSTEPS = 30


def hand_held_walk(count: int, rng: np.random.Generator) -> np.ndarray:
    """`world_from_camera` for `count * SUBSTEPS + 1` moments of `count` steps."""

    def wander(columns: int) -> np.ndarray:
        memory = rng.uniform(0.3, 0.9)
        noise = rng.normal(size=(count, columns))
        noise[1:] *= np.sqrt(1 - memory**2)
        return lfilter([1], [1, -memory], noise, axis=0)

    # Some people pan, some walk, and some wave the camera about.
    pace = np.radians(np.exp(rng.uniform(np.log(3.5), np.log(11))))
    shares = rng.uniform(0.2, 1, 3) if rng.random() < 0.25 else rng.uniform([0.7, 0.15, 0.05], [1.1, 0.6, 0.25])
    turns = (pace * shares * wander(3)).clip(-0.35, 0.35)
    level = np.radians([rng.uniform(-180, 180), rng.uniform(-35, 5), rng.normal(0, 4)])
    angles = np.vstack([np.zeros(3), turns])
    angles = level + np.column_stack([angles[:, 0].cumsum(), lfilter([1], [1, -0.9], angles[:, 1:], axis=0)])

    speed = rng.uniform(0.01, 0.05) if rng.random() < 0.15 else rng.uniform(0.08, 0.25)
    bearing = rng.uniform(0, 2 * np.pi)
    steps = speed * (wander(3) * [0.7, 0.25, 0.7] + rng.uniform(0, 1) * np.array([np.sin(bearing), 0, np.cos(bearing)]))
    steps = Rotation.from_euler("y", (angles[:-1, :1] + angles[1:, :1]) / 2).apply(steps)
    positions = np.vstack([np.zeros(3), steps])
    positions = lfilter([1], [1, -0.99], positions, axis=0)  # drawn back a little, so that a long walk stays indoors
    positions[:, 1] = 0.5 * np.tanh(2 * positions[:, 1])

    times = np.arange(count * SUBSTEPS + 1) / SUBSTEPS
    track = CubicSpline(np.arange(count + 1), np.hstack([positions, angles]), bc_type="natural")(times)
    track[:, 3:] += rng.uniform(0, 0.003) * np.sin(times[:, None] * rng.uniform(4, 12, 3) + rng.uniform(0, 7, 3))
    rotations = Rotation.from_euler("YXZ", track[:, 3:]).as_matrix()
    return homogeneous(np.concatenate([rotations, track[:, :3, None]], -1))
