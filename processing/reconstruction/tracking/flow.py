"""Optical flow from one picture to the next, from a guess of how they moved."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..ransac import fit_homography
from .pictures import Picture

WINDOW = (16, 16)
LEVELS = 3
MAX_ROUND_TRIP_ERROR = 0.7  # pixels
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03)


@dataclass(frozen=True)
class Guess:
    """Where points may have gone, and a homography if the whole picture may have turned or changed in size."""

    xy: np.ndarray
    homography: np.ndarray | None = None
    levels: int = LEVELS

    @classmethod
    def from_homography(cls, xy: np.ndarray, homography: np.ndarray) -> "Guess":
        return cls(transform(homography, xy), homography)

    @classmethod
    def from_matches(cls, xy: np.ndarray, first_xy: np.ndarray, second_xy: np.ndarray) -> "Guess | None":
        """Each point moves with the whole picture, and then as the matches nearest to it do."""
        homography, _ = fit_homography(first_xy, second_xy, 15.0)
        if homography is None:
            return None
        parallax = second_xy - transform(homography, first_xy)
        neighbours = KDTree(first_xy).query(xy, 3)[1]
        return cls(transform(homography, xy) + np.median(parallax[neighbours], axis=1), homography, levels=2)


class Flow:
    def __init__(self, before: Picture, after: Picture, xy: np.ndarray, guess: Guess) -> None:
        self._images, self._start, self._levels = (before.equalised, after.equalised), xy, guess.levels
        self.warps = np.eye(2, dtype=np.float32)
        if guess.homography is not None:
            size_wh = after.grey.shape[::-1]
            warped = cv2.warpPerspective(before.equalised, guess.homography, size_wh, borderMode=cv2.BORDER_REPLICATE)
            self._images, self._start = (warped, after.equalised), transform(guess.homography, xy)
            steps = [transform(guess.homography, xy + step) - self._start for step in np.eye(2, dtype=np.float32)]
            self.warps = np.stack(steps, -1)
        self._guessed_motion = guess.xy - self._start
        self.xy, is_found = lucas_kanade(*self._images, self._start, guess.xy, guess.levels)
        self.is_found = is_found & after.contains(self.xy)

    def leads_back(self, rows: np.ndarray) -> np.ndarray:
        """The forward-backward check: whether the reverse flow takes these points back to their start."""
        xy = self.xy[rows]
        back, is_found = lucas_kanade(*self._images[::-1], xy, xy - self._guessed_motion[rows], self._levels)
        return is_found & (np.linalg.norm(back - self._start[rows], axis=1) < MAX_ROUND_TRIP_ERROR)


def transform(homography: np.ndarray, xy: np.ndarray) -> np.ndarray:
    mapped = xy @ homography[:, :2].T + homography[:, 2]
    return (mapped[:, :2] / mapped[:, 2:].clip(1e-6)).clip(-1e5, 1e5).astype(np.float32)


def lucas_kanade(
    before: np.ndarray, after: np.ndarray, xy: np.ndarray, guess_xy: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray]:
    if not len(xy):
        return xy, np.zeros(0, bool)
    start, guess = xy.astype(np.float32), guess_xy.astype(np.float32)
    found, status, _ = cv2.calcOpticalFlowPyrLK(
        before, after, start, guess, winSize=WINDOW, maxLevel=levels, criteria=_STOP, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    return found, status.ravel() > 0
