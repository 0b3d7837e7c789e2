"""Taking each stretch of a path from whichever of two runs of odometry explains it better.

Odometry fails where its map is poor: at its start, or after a rotation without translation. A run in the other
direction reaches those places with a good map.
"""

import numpy as np

from ..tracking.patches import cornerness, is_corner
from .map import MAX_NOISE, MIN_SHARED, Map

FULL_EVIDENCE = 9  # a track's degrees of freedom, beyond the three of its point
SWITCH_COST = 0.5  # in the units of `misfits`


def misfits(map: Map) -> np.ndarray:
    """For each step to the next keyframe, the logarithm of the variance of its tracks' errors.

    The mean is harmonic, so a run that fits the background exactly beats one that fits everything roughly.
    """
    seen = map.seen[map.hosts[map.seen.points] < map.seen.cameras]
    lengths = np.bincount(seen.points)[seen.points]
    evidence = np.minimum(2 * lengths - 1, FULL_EVIDENCE) / FULL_EVIDENCE  # a short track fits almost any motion
    weights = map.first_votes[seen.points] * evidence * cornerness(seen.edges)
    precision = np.bincount(seen.cameras, weights / map.noise[seen.points] ** 2, len(map))
    mean_precision = precision / np.bincount(seen.cameras, weights, len(map)).clip(1e-9)
    return -np.log(np.where(map.starts_piece, 0, mean_precision) + MAX_NOISE**-2)[1:]


def fuse(forward: Map, backward: Map, fused: Map) -> None:
    """Fill in `fused`, which is new. `backward` has the same keyframes in reverse."""
    last = len(forward) - 1
    choices = _choose(np.column_stack([misfits(forward), misfits(backward)[::-1]]))
    growth = 1.0  # of lengths, from the chosen run to the fused map
    fused.break_before(0)
    for keyframe, is_backward in enumerate(choices):
        if keyframe and is_backward != choices[keyframe - 1]:
            growth *= _length_ratio(forward, backward, keyframe) ** (1 if is_backward else -1)
        run = backward if is_backward else forward
        here, there = (last - keyframe, last - keyframe - 1) if is_backward else (keyframe, keyframe + 1)
        step = run.relative(here, there)
        step[:3, 3] *= growth
        fused.world_from_camera[keyframe + 1] = fused.world_from_camera[keyframe] @ step
        fused.usual_inverse_depths[keyframe : keyframe + 2] = run.usual_inverse_depths[[here, there]] / growth
        if run.starts_piece[max(here, there)]:
            fused.break_before(keyframe + 1)
    # The poses are now good enough for reprojection errors to find outliers, so only suspects keep a low weight.
    votes = np.where(np.append(choices, 0)[fused.hosts], backward.votes, forward.votes)
    fused.votes = np.where(votes < fused.first_votes, votes, 1)
    fused.triangulate()


def _choose(costs: np.ndarray) -> np.ndarray:
    """The cheapest way through `(steps, 2)`, by Viterbi's algorithm."""
    totals = costs.copy()
    for step in range(1, len(costs)):
        totals[step] += np.minimum(totals[step - 1], totals[step - 1, ::-1] + SWITCH_COST)
    choices = np.zeros(len(costs), int)
    for step in reversed(range(len(costs))):
        switches = SWITCH_COST * (np.arange(2) != choices[step + 1]) if step + 1 < len(costs) else 0
        choices[step] = np.argmin(totals[step] + switches)
    return choices


def _length_ratio(forward: Map, backward: Map, keyframe: int) -> float:
    """A length in the forward run over the same length in the backward one, around a keyframe."""
    mirrored = len(forward) - 1 - keyframe
    seen = forward.seen_by(keyframe)
    ids = np.intersect1d(seen.points[is_corner(seen.edges)], backward.seen_by(mirrored).points)
    ids = ids[np.maximum(forward.noise[ids], backward.noise[ids]) < MAX_NOISE]
    inverse_depths = np.array([forward.inverse_depths(ids, keyframe), backward.inverse_depths(ids, mirrored)])
    inverse_depths = inverse_depths[:, (inverse_depths > 0).all(0)]
    if inverse_depths.shape[1] < MIN_SHARED:
        return float(backward.usual_inverse_depths[mirrored] / forward.usual_inverse_depths[keyframe])
    return float(np.median(inverse_depths[1] / inverse_depths[0]))
