"""Which frames of a posed clip a pose-only training sample uses (paper, Sections A.1 and A.2)."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DynamicSampling:
    """How pose-only samples are drawn. The fields are Table 14's p_video, p_fix, I_min and I_max."""

    video_probability: float = 0.8
    fixed_probability: float = 0.5
    min_interval: int = 1
    max_interval: int = 30

    def __post_init__(self) -> None:
        if not 1 <= self.min_interval <= self.max_interval:
            raise ValueError(f"Need 1 <= min_interval <= max_interval; got {self.min_interval}, {self.max_interval}.")
        if not (0 <= self.video_probability <= 1 and 0 <= self.fixed_probability <= 1):
            raise ValueError("video_probability and fixed_probability must be from 0 to 1.")

    def draw(self, length: int, num_frames: int, rng: np.random.Generator) -> np.ndarray:
        """Distinct rising indices. Intervals shrink where the clip is too short for them."""
        if length <= num_frames:
            return np.arange(length)
        if rng.random() >= self.video_probability:
            return np.sort(rng.choice(length, num_frames, replace=False))
        steps = num_frames - 1
        longest = min(self.max_interval, (length - 1) // max(steps, 1))
        shortest = self.min_interval if self.min_interval <= longest else 1
        draws = 1 if rng.random() < self.fixed_probability else steps
        intervals = np.resize(rng.integers(shortest, longest, draws, endpoint=True), steps)
        offsets = np.append(0, intervals.cumsum())
        return rng.integers(length - offsets[-1]) + offsets


TABLE_14 = {
    "scannet": DynamicSampling(0.6, 0.6, 30, 100),
    "scannetpp": DynamicSampling(0.8, 0.5, 30, 100),
    "arkitscenes": DynamicSampling(0.8, 0.5, 30, 100),
}


def covisibility_walk(
    overlap: np.ndarray, frames: np.ndarray, num_frames: int, threshold: float, rng: np.random.Generator
) -> np.ndarray:
    """A random walk, with backtracking, between frames that see the same things (Section A.2).

    Args:
        overlap: Pairwise covisibility. Only the visited rows and columns are read, so it may be memory-mapped.
        frames: The rows of `overlap` that may be used.

    Returns:
        Positions in `frames`, in walk order: the longest of up to five walks, each in a part not yet seen.
    """
    unseen = np.ones(len(frames), bool)
    best: list[int] = []
    for _ in range(5):
        if len(best) == num_frames or not unseen.any():
            break
        walk = [int(rng.choice(np.flatnonzero(unseen)))]
        trail = walk.copy()
        while trail and len(walk) < num_frames:
            unseen[trail[-1]] = False
            row = frames[trail[-1]]
            score = (overlap[row, frames] + overlap[frames, row]) / 2 / (overlap[row, row] + 1e-8)
            if len(neighbours := np.flatnonzero(unseen & (score > threshold))):
                walk.append(int(rng.choice(neighbours)))
                trail.append(walk[-1])
            else:
                trail.pop()
        best = max(best, walk, key=len)
    return np.array(best)
