"""Each track's initial weight (its vote), before anything is known about the camera.

A patterned object near the camera can hold more tracks than the whole room behind it, and a plain majority then follows
the object. But the background spans the picture, and an object does not. So tracks are grouped into layers that move
as one, and a layer's
weight depends on its area in the image, not on its number of tracks.
"""

from itertools import pairwise

import cv2
import numpy as np

from ..ransac import fit_homography
from ..robust_statistics import spread_area
from ..tracking.patches import is_corner
from ..tracking.tracker import TrackedFrame
from .map import MAX_NOISE, Map

MAX_LAYERS = 5
MIN_TRACKS = 10  # in a layer
MAX_ERROR = 1.5  # pixels from a layer's homography
MAX_PATCH_SHARE = 0.05  # of the other tracks' votes, for a layer that they surround
LONG_TRACK = 5  # keyframes
MIN_VOTE, STRAY_VOTE = 0.01, 0.2  # beside the best layer's tracks: the least, and that of a track in no layer


def track_votes(keyframes: list[TrackedFrame], size_hw: tuple[int, int]) -> np.ndarray:
    """For each track, the geometric mean of its votes in the pairs of keyframes that it is in. They average 1."""
    num_tracks = max(frame.track_ids[-1] for frame in keyframes) + 1
    logs, counts = np.zeros(num_tracks), np.zeros(num_tracks)
    for before, after in pairwise(keyframes):
        ids, before_rows, after_rows = np.intersect1d(before.track_ids, after.track_ids, True, return_indices=True)
        logs[ids] += np.log(pair_votes(before.xy[before_rows], after.xy[after_rows], size_hw))
        counts[ids] += 1
    votes = np.exp(logs / counts.clip(1))
    return votes / np.average(votes, weights=counts)


def pair_votes(before_xy: np.ndarray, after_xy: np.ndarray, size_hw: tuple[int, int]) -> np.ndarray:
    votes, strays = np.zeros(len(after_xy)), np.arange(len(after_xy))
    layers = []
    for _ in range(MAX_LAYERS):
        if len(strays) < MIN_TRACKS:
            break
        _, is_inlier = fit_homography(before_xy[strays], after_xy[strays], MAX_ERROR)
        if is_inlier.sum() < MIN_TRACKS:
            break
        layer, strays = strays[is_inlier], strays[~is_inlier]
        layers.append(layer)
        share_of_picture = spread_area(after_xy[layer] / size_hw[::-1])
        votes[layer] = (share_of_picture + 0.01) ** 2 / (len(layer) + 3 * MIN_TRACKS)
    votes /= votes.max(initial=1e-9)
    votes[strays] = STRAY_VOTE
    votes = votes.clip(MIN_VOTE)
    for layer in layers:
        is_other = np.ones(len(votes), bool)
        is_other[layer] = False
        if is_other.sum() >= 2 * MIN_TRACKS and _is_enclosed(after_xy[layer], after_xy[is_other]):
            votes[layer] *= min(1, MAX_PATCH_SHARE * votes[is_other].sum() / votes[layer].sum())
    return votes


def enclosed_tracks(map: Map) -> np.ndarray:
    """The map's inlier tracks, if outliers surround them in most keyframes; otherwise none.

    Such a map may have followed an object.
    """
    is_long = np.bincount(map.seen.points, minlength=len(map.noise)) >= LONG_TRACK  # a short one fits almost anything
    fits = is_long & (map.noise < MAX_NOISE / 2)
    num_enclosed = 0
    for keyframe in range(len(map)):
        seen = map.seen_by(keyframe)
        seen = seen[is_corner(seen.edges)]
        fitting, others = seen.xy[fits[seen.points]], seen.xy[map.noise[seen.points] > MAX_NOISE]
        num_enclosed += min(len(fitting), len(others)) >= 2 * MIN_TRACKS and _is_enclosed(fitting, others)
    return np.flatnonzero(fits & (num_enclosed > len(map) / 2))


def _is_enclosed(xy: np.ndarray, others_xy: np.ndarray) -> bool:
    if spread_area(xy) >= spread_area(others_xy):
        return False
    corners = cv2.convexHull(xy, clockwise=False)[:, 0]
    sides, offsets = np.roll(corners, -1, axis=0) - corners, others_xy[:, None] - corners
    is_inside = (sides[:, 0] * offsets[..., 1] > sides[:, 1] * offsets[..., 0]).all(1)
    return bool(is_inside.mean() < 0.15)
