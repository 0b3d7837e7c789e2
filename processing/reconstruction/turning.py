"""A camera that stands still or only turns. It sees no depth, and whatever travel a map gives it is made up."""

import numpy as np

from .mapping import MIN_SHARED, Map
from .summaries import weighted_median
from .two_views import fit_turn

MAX_PARALLAX = 3.0  # pixels that the median track may differ from a turn, before the lens is fitted to turning
MAX_NOISE_RATIO = 1.6  # of the turning map's errors to the full map's, which has three more unknowns for each camera
LEAST_NOISE = 0.25  # pixels; differences below it are a codec's


def turning_map(map: Map, guessed_poses: np.ndarray) -> Map | None:
    """Fill in a new map with turns alone. None if those plainly cannot explain the tracks."""
    map.turns_only = True
    poses, parallax = map.world_from_camera, []
    map.break_before(0)
    for keyframe in range(1, len(map)):
        before, after = map.seen_by(keyframe - 1), map.seen_by(keyframe)
        ids, before_rows, after_rows = np.intersect1d(before.points, after.points, True, return_indices=True)
        if len(ids) < MIN_SHARED:
            map.break_before(keyframe)
            turn = guessed_poses[keyframe - 1, :3, :3].T @ guessed_poses[keyframe, :3, :3]
        else:
            rays = map.lens.rays(before.xy[before_rows]), map.lens.rays(after.xy[after_rows])
            turn, angles = fit_turn(*rays, map.votes[ids])
            parallax.append(map.lens.focal * weighted_median(angles, map.votes[ids]))
        poses[keyframe, :3, :3] = poses[keyframe - 1, :3, :3] @ turn
    if parallax and np.median(parallax) > MAX_PARALLAX:
        return None
    map.triangulate()
    return map


def lacks_parallax(turning: Map, full: Map) -> bool:
    """Whether turns alone explain the median track about as well, nearly everywhere."""
    ratios = []
    for keyframe in range(len(turning)):
        if len(ids := turning.seen_by(keyframe).points):
            own, other = (weighted_median(map.noise[ids], turning.first_votes[ids]) for map in (turning, full))
            ratios.append(own / max(other, LEAST_NOISE))
    return not ratios or bool(np.quantile(ratios, 0.95) < MAX_NOISE_RATIO)
