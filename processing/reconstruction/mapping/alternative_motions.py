"""Alternative (rival) hypotheses for a keyframe's pose, from two-view geometry.

Turning and stepping sideways look alike, and two motions fit a plane. So bundle adjustment can get stuck in
a local minimum.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..solver.locating import FAR, locate_one
from ..solver.projection import Observations
from ..solver.two_views import epipolar_cost, motions, triangulate
from ..tracking.patches import cornerness
from .map import MIN_SHARED, Map

# A rival is tried if its cost is under this share of the map's, by a margin in pixels. A noisy map gets more rivals.
RIVAL_COST, SHAKY_RIVAL_COST, MARGIN = 0.75, 1.5, 0.03
MAX_DRAWN = 150


@dataclass(frozen=True)
class Pair:
    """Two keyframes, and the tracks that they share."""

    first: int
    last: int
    ids: np.ndarray
    rays: tuple[np.ndarray, np.ndarray]
    votes: np.ndarray


def widest_pair(map: Map, seen: Observations, oldest: int) -> Pair:
    """The keyframe of `seen`, with the earliest one from `oldest` on that saw a fair share of those tracks."""
    enough = min(max(len(seen) // 3, 4 * MIN_SHARED), len(seen) - 1)
    first = max(int(np.sort(map.hosts[seen.points])[enough]), oldest)
    earlier = map.seen_by(first)
    ids, earlier_rows, rows = np.intersect1d(earlier.points, seen.points, return_indices=True)
    rays = map.lens.rays(earlier.xy[earlier_rows]), map.lens.rays(seen.xy[rows])
    return Pair(first, int(seen.cameras[0]), ids, rays, map.votes[ids] * cornerness(seen.edges[rows]).clip(0.01))


def rival_motions(map: Map, pair: Pair, is_shaky: bool) -> list[np.ndarray]:
    """Candidates for `last_from_first`, with steps of length 1."""
    if len(pair.ids) < MIN_SHARED:
        return []

    def cost(motion: np.ndarray) -> float:
        return epipolar_cost(motion, *pair.rays, map.lens.focal, pair.votes)

    bar = (SHAKY_RIVAL_COST if is_shaky else RIVAL_COST) * cost(map.relative(pair.last, pair.first)) - MARGIN
    drawn = _draw(pair.votes, seed=pair.last)
    found = motions(pair.rays[0][drawn], pair.rays[1][drawn], map.lens.focal, with_planes=is_shaky)
    return [motion for motion in found if cost(motion) < bar and np.median(triangulate(motion, *pair.rays)[0]) > 0]


def impose(map: Map, pair: Pair, motion: np.ndarray) -> None:
    """Pose the pair's last keyframe by this motion at the map's scale, and those between by the pair's points."""
    inverse_depths, _ = triangulate(motion, *pair.rays)
    usual = max(np.median(map.inverse_depths(pair.ids, pair.first)), map.usual_inverse_depths[pair.first] / 4)
    length, last_from_first = np.median(inverse_depths) / usual, motion.copy()
    last_from_first[:3, 3] *= length
    map.world_from_camera[pair.last] = map.world_from_camera[pair.first] @ np.linalg.inv(last_from_first)

    in_first = np.column_stack([pair.rays[0][:, :2], (inverse_depths / length).clip(0)])
    for between in range(pair.first + 1, pair.last):
        seen = map.seen_by(between)
        ids, rows, pair_rows = np.intersect1d(seen.points, pair.ids, return_indices=True)
        points = replace(map.points(ids), coordinates=in_first[pair_rows], hosts=np.full(len(ids), pair.first))
        start = map.world_from_camera[between]
        map.world_from_camera[between], _ = locate_one(start, points, map.lens, seen[rows], np.ones(len(ids)), FAR)


def _draw(votes: np.ndarray, seed: int) -> np.ndarray:
    """Rows chosen with chances in proportion to their votes, for RANSAC, which knows no weights."""
    count = int(np.clip(votes.sum() / np.quantile(votes, 0.9), 2 * MIN_SHARED, MAX_DRAWN))
    return np.random.default_rng(seed).choice(len(votes), min(count, len(votes)), replace=False, p=votes / votes.sum())
