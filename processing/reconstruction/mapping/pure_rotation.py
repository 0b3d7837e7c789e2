"""A camera that stands still or only turns. It sees no parallax, so any translation would be fitted noise."""

import numpy as np

from ..priors import ExpectedTurn
from ..ransac import fit_homography
from ..robust_statistics import weighted_quantile
from ..solver.two_views import fit_turn
from .map import MIN_SHARED, Map

MAX_ERROR = 2.0  # pixels from the homography between two keyframes, which a turn gives whatever the focal length
MIN_SHARE = 0.3  # of the votes, that such homographies must usually explain
BACKGROUND_SHARE = 0.4  # the tracks that fit best. They are on the background even if much else moves
LEAST_NOISE = 0.15  # pixels; differences below it are a codec's


def turning_map(map: Map, expected_turn: ExpectedTurn) -> Map | None:
    """Fill in a new map with turns alone. None if those plainly cannot explain the tracks."""
    map.turns_only = True
    poses, shares = map.world_from_camera, []
    map.break_before(0)
    for keyframe in range(1, len(map)):
        before, after = map.seen_by(keyframe - 1), map.seen_by(keyframe)
        ids, before_rows, after_rows = np.intersect1d(before.points, after.points, True, return_indices=True)
        if len(ids) < MIN_SHARED:
            map.break_before(keyframe)
            turn = expected_turn(keyframe, keyframe - 1)
        else:
            before_xy, after_xy = before.xy[before_rows], after.xy[after_rows]
            turn, _ = fit_turn(map.lens.rays(before_xy), map.lens.rays(after_xy), map.votes[ids])
            shares.append(np.average(fit_homography(before_xy, after_xy, MAX_ERROR)[1], weights=map.votes[ids]))
        poses[keyframe, :3, :3] = poses[keyframe - 1, :3, :3] @ turn
    if shares and np.median(shares) < MIN_SHARE:
        return None
    map.triangulate()
    return map


def noise_ratio(turning: Map, full: Map) -> float:
    """How much worse turns alone explain the background: usually, or in the worst tenth if that is far worse."""
    ratios = []
    for keyframe in range(len(turning)):
        if len(ids := turning.seen_by(keyframe).points):
            votes = turning.first_votes[ids]
            own, other = (weighted_quantile(map.noise[ids], votes, BACKGROUND_SHARE) for map in (turning, full))
            ratios.append(own / max(other, LEAST_NOISE))
    return float(max(np.median(ratios), np.quantile(ratios, 0.9) / 1.4)) if ratios else 1.0
