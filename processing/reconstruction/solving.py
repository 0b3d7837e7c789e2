"""From a shot's keyframes to its adjusted map."""

import numpy as np

from .fusing import fuse, misfits
from .layers import track_votes
from .lens import LensPrior
from .loops import close_loops
from .mapping import Map
from .odometry import Odometry
from .revisits import Revisits
from .tracking import TrackedFrame

MAX_KEYFRAMES = 512  # in one adjustment, whose time grows with the cube of that
OVERLAP = 64
CALIBRATIONS = (8, 16, 32, 64, 128, MAX_KEYFRAMES)  # after so many keyframes, the lens is estimated again
MAX_LENS_CHANGE = 0.04  # of the focal length or of k1. After more, the earlier keyframes are placed again
LOG=lambda *a:0

def solve(keyframes: list[TrackedFrame], guessed_poses: np.ndarray, prior: LensPrior) -> Map:
    map = _odometry(keyframes, guessed_poses, prior); LOG('odo',map)
    adjust(map, prior); LOG('ba',map)
    close_loops(map); LOG('pg',map)
    adjust(map, prior); LOG('ba',map)
    map.add(Revisits(map).nearby()); LOG('near',map)
    adjust(map, prior, 1e-4); LOG('ba',map)
    return map


def _odometry(keyframes: list[TrackedFrame], guessed_poses: np.ndarray, prior: LensPrior) -> Map:
    votes, lens = track_votes(keyframes, prior.lens.size_hw), prior.lens
    forward = _run(Map(keyframes, votes, lens), guessed_poses, prior)
    backward = _run(Map(keyframes[::-1], votes, forward.lens), guessed_poses[::-1], prior)
    best = min(forward, backward, key=lambda run: misfits(run, votes).mean())
    map = Map(keyframes, votes, best.lens)
    fuse(forward, backward, votes, map)
    return map


def _run(map: Map, guessed_poses: np.ndarray, prior: LensPrior) -> Map:
    odometry = Odometry(map, guessed_poses)
    for count in [count for count in CALIBRATIONS if count < len(map)] + [len(map)]:
        odometry.extend(count)
        if count <= MAX_KEYFRAMES:
            _adjust_range(map, range(1, count), count, prior, 1e-3)
    return map


def adjust(map: Map, prior: LensPrior, tolerance: float = 1e-3) -> None:
    """All keyframes together. A long shot goes in overlapping stretches, and keeps the lens that it has."""
    for start in range(1, max(len(map) - OVERLAP, 2), MAX_KEYFRAMES - OVERLAP):
        free = range(start, min(start + MAX_KEYFRAMES, len(map)))
        _adjust_range(map, free, len(map), prior if len(map) <= MAX_KEYFRAMES else None, tolerance)


def _adjust_range(map: Map, free: range, num_placed: int, prior: LensPrior | None, tolerance: float) -> None:
    seen = map.seen_by(0, num_placed - 1)
    adjustment, ids = map.adjustment(free, seen, prior)
    map.accept(adjustment.run(25, tolerance), ids)
