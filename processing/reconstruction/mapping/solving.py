"""From a shot's keyframes to its adjusted map."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from ..priors import ExpectedTurn
from ..solver.adjustment import Adjustment, Options
from ..solver.lens import FOCAL, Lens, LensPrior
from ..tracking.tracker import TrackedFrame
from .fusing import fuse, misfits
from .layers import enclosed_tracks, track_votes
from .loops import close_loops
from .map import Map
from .odometry import Odometry
from .pure_rotation import noise_ratio, turning_map
from .retrieval import lookalikes
from .revisits import Revisits, Sighting

MAX_KEYFRAMES = 400  # in one adjustment, whose time grows with the cube of that
OVERLAP = 64
CALIBRATIONS = (8, 16, 32, 64, 128, MAX_KEYFRAMES)  # after so many keyframes, odometry estimates the lens again
MAX_STEPS = 25
# A rough adjustment rules most shots out. The full map always fits a little better, as it has more unknowns.
TURNING_TRIALS = ((0.05, 4.0), (1e-3, 1.2))
TRIAL_KEYFRAMES = 8
USUAL_LENS_BONUS = 0.15  # in the units of `misfits`
PATCH_VOTE = 0.003  # what is left to an object that a first map has followed
PATCH_PENALTY = 0.4  # in the units of `misfits`


def solve(
    keyframes: list[TrackedFrame], expected_turn: ExpectedTurn, prior: LensPrior, progress: Callable[[float], None]
) -> Map:
    votes = track_votes(keyframes, prior.lens.size_hw)
    map = _both_ways(keyframes, votes, expected_turn, prior, progress)
    if len(patch := enclosed_tracks(map)):
        other_votes = votes.copy()  # try its surroundings instead
        other_votes[patch] *= PATCH_VOTE
        other = _both_ways(keyframes, other_votes, expected_turn, prior, lambda share: None)
        if misfits(other).mean() < misfits(map).mean() + PATCH_PENALTY:  # they are still, not water or leaves
            map, votes = other, other_votes

    map = _without_travel(map, Map(keyframes, votes, prior.lens), expected_turn, prior)

    # A revisit's errors are large at first, and must not be taken for outliers.
    patient = Options(prior, hopeless_noise=np.inf)
    # Each search brings the next one's points within reach.
    searches: list[Callable[[Revisits], list[Sighting]]]
    searches = [lookalikes, partial(Revisits.nearby, looks_ahead=False), partial(Revisits.nearby, looks_ahead=True)]
    for number, search in enumerate(searches):
        progress(0.6 + 0.1 * number)
        if close_loops(map, search(Revisits(map))):
            adjust(map, patient)
    adjust(map, Options(prior), tolerance=1e-4)
    map.noise[np.bincount(map.seen.points, minlength=len(map.noise)) < 2] = np.inf
    return map


def adjust(map: Map, options: Options, tolerance: float = 1e-3) -> None:
    """All keyframes together. A long shot goes in overlapping stretches, after one of them has given the lens."""
    _run(map, _calibration(map, options), tolerance)
    if len(map) <= MAX_KEYFRAMES:
        return
    # A place that is seen again and again would bring all its visits into every stretch. Its first is enough.
    is_first_visit = np.abs(map.seen.cameras - map.hosts[map.seen.points]) < OVERLAP
    for start in range(1, len(map) - OVERLAP, MAX_KEYFRAMES - OVERLAP):
        free = range(start, min(start + MAX_KEYFRAMES, len(map)))
        is_wanted = np.zeros(len(map.hosts), bool)
        is_wanted[map.seen_by(free.start, free.stop - 1).points] = True
        is_near = (map.seen.cameras > free.start - OVERLAP) & (map.seen.cameras < free.stop + OVERLAP)
        seen = map.seen[is_wanted[map.seen.points] & (is_near | is_first_visit)]
        _run(map, map.adjustment(free, seen, Options(hopeless_noise=options.hopeless_noise)), tolerance)


def focal_uncertainty(map: Map, prior: LensPrior) -> float:
    """The standard error of the focal length, as a share of it, were all errors independent."""
    return float(_calibration(map, Options(prior))[0].lens_sigmas()[FOCAL][0])


def _both_ways(
    keyframes: list[TrackedFrame],
    votes: np.ndarray,
    expected_turn: ExpectedTurn,
    prior: LensPrior,
    progress: Callable[[float], None],
) -> Map:
    lens = _best_start(keyframes[:TRIAL_KEYFRAMES], votes, expected_turn, prior)
    forward = _odometry(Map(keyframes, votes, lens), expected_turn, prior, lambda share: progress(0.3 * share))
    backward, last = Map(keyframes[::-1], votes, forward.lens), len(keyframes) - 1

    def turn_backwards(first: int, second: int) -> np.ndarray:
        return expected_turn(last - first, last - second)

    _odometry(backward, turn_backwards, prior, lambda share: progress(0.3 + 0.3 * share))
    better = min(forward, backward, key=lambda run: misfits(run).mean())
    map = Map(keyframes, votes, better.lens)
    fuse(forward, backward, map)
    del forward, backward, better  # on a long shot, they are large
    adjust(map, Options(prior))
    return map


def _best_start(
    keyframes: list[TrackedFrame], votes: np.ndarray, expected_turn: ExpectedTurn, prior: LensPrior
) -> Lens:
    """With little parallax, a wrong lens and a wrong path can form a local minimum, so try several lenses."""
    lenses = prior.starts()
    if len(lenses) == 1:
        return lenses[0]
    maps = [_odometry(Map(keyframes, votes, lens), expected_turn, prior, lambda share: None) for lens in lenses]
    costs = np.array([misfits(map).mean() for map in maps])
    costs[0] -= USUAL_LENS_BONUS
    return lenses[int(costs.argmin())]


def _without_travel(full: Map, empty: Map, expected_turn: ExpectedTurn, prior: LensPrior) -> Map:
    """A pure-rotation map, if that fits about as well as the full one, which takes noise for translation."""
    if (turning := turning_map(empty, expected_turn)) is None:
        return full
    for tolerance, max_ratio in TURNING_TRIALS:
        adjust(turning, Options(prior), tolerance)
        if noise_ratio(turning, full) > max_ratio:
            return full
    return turning


def _odometry(map: Map, expected_turn: ExpectedTurn, prior: LensPrior, progress: Callable[[float], None]) -> Map:
    odometry = Odometry(map, expected_turn)
    for count in range(1, len(map) + 1):
        odometry.add(count - 1)
        if count in CALIBRATIONS or count == len(map) <= MAX_KEYFRAMES:
            _run(map, map.adjustment(range(1, count), map.seen_by(0, count - 1), Options(prior)), tolerance=3e-3)
        progress(count / len(map))
    return map


def _calibration(map: Map, options: Options) -> tuple[Adjustment, np.ndarray]:
    """The adjustment of the stretch that turns most, since turning is what shows the lens."""
    count = min(len(map), MAX_KEYFRAMES)
    rotations = Rotation.from_matrix(map.world_from_camera[:, :3, :3])
    turned = np.append(0, (rotations[:-1].inv() * rotations[1:]).magnitude().cumsum())
    start = int(np.argmax(turned[count - 1 :] - turned[: len(map) - count + 1]))
    return map.adjustment(range(start + 1, start + count), map.seen_by(start, start + count - 1), options)


def _run(map: Map, problem: tuple[Adjustment, np.ndarray], tolerance: float) -> None:
    adjustment, ids = problem
    if len(ids):
        map.accept(adjustment.run(MAX_STEPS, tolerance), ids)
