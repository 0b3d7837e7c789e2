"""How much say each track gets before anything is known about the camera.

A patterned object near the camera can hold more tracks than the whole room behind it, and plain majorities then follow
the object. But the background spans the picture, and an object does not. So tracks are grouped into layers that move
as one, and a layer's say goes by how far it spreads and not by how many tracks it has.
"""

import cv2
import numpy as np

from .patches import is_corner
from .tracking import TrackedFrame

MAX_LAYERS = 5
MIN_TRACKS = 10
MAX_ERROR = 1.5  # pixels from a layer's homography
MIN_VOTE = 0.01
POWER=2

def track_votes(keyframes: list[TrackedFrame], size_hw: tuple[int, int]) -> np.ndarray:
    """For each track, from `MIN_VOTE` to 1: the geometric mean over the pairs of keyframes that it is in."""
    num_tracks = max(frame.track_ids[-1] for frame in keyframes) + 1
    logs, counts = np.zeros(num_tracks), np.zeros(num_tracks)
    for before, after in zip(keyframes, keyframes[1:], strict=False):
        ids, before_rows, after_rows = np.intersect1d(before.track_ids, after.track_ids, True, return_indices=True)
        votes = _votes(before.xy[before_rows], after.xy[after_rows], size_hw)
        logs[ids] += np.log(votes)
        counts[ids] += 1
    return np.exp(logs / counts.clip(1))


def _votes(before_xy: np.ndarray, after_xy: np.ndarray, size_hw: tuple[int, int]) -> np.ndarray:
    votes, left = np.ones(len(after_xy)), np.arange(len(after_xy))
    layers = []
    while len(layers) < MAX_LAYERS and len(left) >= MIN_TRACKS:
        homography, is_inlier = cv2.findHomography(before_xy[left], after_xy[left], cv2.USAC_FAST, MAX_ERROR, maxIters=200)
        if homography is None or is_inlier.sum() < MIN_TRACKS:
            break
        layers.append(left[is_inlier.ravel() > 0])
        left = left[is_inlier.ravel() == 0]
    if not layers:
        return votes
    if MODE==0:
        for layer in layers:
            votes[layer] = (_area(after_xy[layer] / size_hw[::-1]) + 0.01) ** POWER / (len(layer) + 3 * MIN_TRACKS)
        votes[left] = 0
        votes /= votes.max()
        votes[left] = LEFT
    else:
        for layer in layers:
            others = np.delete(after_xy, layer, 0)
            if len(others) >= 2 * MIN_TRACKS:
                votes[layer] = min(1, (_area(after_xy[layer]) / _area(others)) ** POWER * len(others) / len(layer))
    return votes.clip(MIN_VOTE)

LEFT=0.2
MODE=0
def _area(xy: np.ndarray) -> float:
    """That of a rectangle, filled evenly, that spreads as these points do."""
    return 12 * float(np.sqrt(max(np.linalg.det(np.cov(xy.T)), 0)))
