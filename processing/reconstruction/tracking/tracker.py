"""Following corners through a shot, and choosing its keyframes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..ransac import fit_homography
from .flow import Flow, Guess
from .matching import MIN_MATCHES, Features, detect, fit_epipolar, match
from .patches import Templates
from .pictures import NUM_CELLS, Picture

KEYFRAME_MOTION = 0.04  # of the median track, over the picture's diagonal
KEYFRAME_SURVIVAL = 0.7  # the share of the last keyframe's tracks below which a new keyframe is made
MIN_CORRELATION = 0.8  # with a track's template
BLURRED_CORRELATION = 0.5
FRESH_CORRELATION = 0.9  # below it, a keyframe renews the template
MAX_STRETCH = 1.4  # likewise
MAX_CORRECTION = 2.0  # pixels between where optical flow and the template put a track
# From one frame to the next, of the tracks that stayed in view. The least is about what chance gives.
GOOD_SURVIVAL, POOR_SURVIVAL, LEAST_SURVIVAL = 0.6, 0.35, 0.1


@dataclass(frozen=True)
class TrackedFrame:
    track_ids: np.ndarray  # (tracks,), rising
    xy: np.ndarray  # (tracks, 2)
    velocity: np.ndarray  # (tracks, 2), in pixels a frame
    edges: np.ndarray  # (tracks, 2); see `Templates.edges`
    picture: np.ndarray | None  # packed; keyframes alone have one

    def select(self, rows: np.ndarray) -> "TrackedFrame":
        return TrackedFrame(self.track_ids[rows], self.xy[rows], self.velocity[rows], self.edges[rows], self.picture)


@dataclass(frozen=True)
class _State:
    """The live tracks in one frame."""

    picture: Picture
    ids: np.ndarray
    xy: np.ndarray
    motion: np.ndarray  # since the frame before; NaN for a new track
    keyframe_xy: np.ndarray
    templates: Templates
    warps: np.ndarray
    correlations: np.ndarray
    is_keyframe: bool = False
    survival: float = 0.0
    homography: np.ndarray | None = None  # from the frame before


class Tracker:
    """`expected_turn(number)` is the homography into that frame from the one before, as the model has it."""

    def __init__(self, expected_turn: Callable[[int], np.ndarray], num_cells: int = NUM_CELLS) -> None:
        self._expected_turn, self._num_cells = expected_turn, num_cells
        self._state: _State | None = None
        self._count = self._num_tracks = self._tracks_at_keyframe = 0
        self._detected: dict[Picture, Features] = {}

    def run(self, pictures: Iterable[Picture]) -> Iterator[TrackedFrame]:
        """Each frame comes out one frame late, since trouble in the next can make it a keyframe."""
        for picture in pictures:
            if finished := self._advance(picture):
                yield finished
        if (state := self._state) is not None:
            yield _finished(state if state.is_keyframe else self._as_keyframe(state), _empty(state.picture))

    def push(self, picture: Picture) -> tuple[TrackedFrame | None, TrackedFrame]:
        """The frame before, as `run` gives it, and this frame's tracks as far as they are known yet."""
        finished, state = self._advance(picture), self._state
        assert state is not None
        velocity, edges = np.nan_to_num(state.motion), state.templates.edges(state.warps)
        return finished, TrackedFrame(state.ids, state.xy, velocity, edges, None)

    def _advance(self, picture: Picture) -> TrackedFrame | None:
        """Returns the frame before this one."""
        self._count += 1
        if self._state is None:
            self._state = self._as_keyframe(_empty(picture))
            return None
        state, following = self._step(self._state, picture, self._count - 1)
        finished = _finished(state, following)
        self._state = self._as_keyframe(following) if self._needs_keyframe(following) else following
        return finished

    def _step(self, state: _State, picture: Picture, number: int) -> tuple[_State, _State]:
        """Both frames' tracks. Guesses are tried from the cheapest to the most costly, until one is good."""
        if not len(state.ids):
            return state, _empty(picture)
        best = _follow(state, picture, _same_motion(state))
        if best.survival >= GOOD_SURVIVAL:
            return state, best
        if not state.is_keyframe:
            state = self._as_keyframe(state)
        best = _better(best, _follow(state, picture, Guess(state.xy)))
        if best.survival >= GOOD_SURVIVAL:
            return state, best
        if _is_poor(best):
            best = _better(best, _follow(state, picture, Guess.from_homography(state.xy, self._expected_turn(number))))
        if best.homography is not None:
            # The few that were found show where the others went. In blur a track keeps some of its guess's error, so
            # this better guess is preferred even if it keeps a few less.
            again = _follow(state, picture, Guess.from_homography(state.xy, best.homography))
            best = again if len(again.ids) > 0.8 * len(best.ids) else best
        if _is_poor(best):
            state, best = self._match(state, picture, best)
        is_sound = fit_epipolar(best.xy - best.motion, best.xy)
        is_believed = np.sum(is_sound & (best.correlations > MIN_CORRELATION)) >= MIN_MATCHES
        return state, _select(best, is_sound) if is_believed and best.survival > LEAST_SURVIVAL else _empty(picture)

    def _match(self, state: _State, picture: Picture, best: _State) -> tuple[_State, _State]:
        self._detected = {one: self._detected.get(one) or detect(one) for one in (state.picture, picture)}
        before, after = self._detected.values()
        matches = match(before, after)
        if not len(matches):
            return state, best
        before_xy, after_xy = before.xy[matches[:, 0]], after.xy[matches[:, 1]]
        if len(matches) < 10 * MIN_MATCHES:  # little is shared, so every match must become a track
            state = self._with_tracks(state, np.unique(before_xy, axis=0))
        guess = Guess.from_matches(state.xy, before_xy, after_xy)
        return state, best if guess is None else _better(best, _follow(state, picture, guess))

    def _needs_keyframe(self, state: _State) -> bool:
        if len(state.ids) <= max(KEYFRAME_SURVIVAL * self._tracks_at_keyframe, MIN_MATCHES):
            return True
        moved = np.median(np.linalg.norm(state.xy - state.keyframe_xy, axis=1))
        return bool(moved > KEYFRAME_MOTION * np.hypot(*state.picture.grey.shape))

    def _as_keyframe(self, state: _State) -> _State:
        stretch = np.linalg.svdvals(state.warps)
        is_stale = (state.correlations < FRESH_CORRELATION) | (stretch[:, 0] > MAX_STRETCH)
        is_stale |= stretch[:, 1] < 1 / MAX_STRETCH
        state.templates[is_stale] = Templates.cut(state.picture.smooth, state.xy[is_stale])
        state.warps[is_stale] = np.eye(2)
        return self._with_tracks(state, state.picture.corners(state.xy, self._num_cells))

    def _with_tracks(self, state: _State, new_xy: np.ndarray) -> _State:
        count, xy = len(new_xy), np.concatenate([state.xy, new_xy])
        self._num_tracks, self._tracks_at_keyframe = self._num_tracks + count, len(xy)
        return replace(
            state,
            ids=np.concatenate([state.ids, np.arange(self._num_tracks - count, self._num_tracks, dtype=np.int32)]),
            xy=xy,
            motion=np.concatenate([state.motion, np.full_like(new_xy, np.nan)]),
            keyframe_xy=xy,
            templates=state.templates + Templates.cut(state.picture.smooth, new_xy),
            warps=np.concatenate([state.warps, np.tile(np.eye(2, dtype=np.float32), (count, 1, 1))]),
            correlations=np.concatenate([state.correlations, np.ones(count, np.float32)]),
            is_keyframe=True,
        )


def is_continuous(before: Picture, after: Picture) -> bool:
    """Whether most of one picture's corners are found near the same places in the other."""
    state = Tracker(lambda _: np.eye(3))._as_keyframe(_empty(before))
    return len(_follow(state, after, Guess(state.xy)).ids) > max(GOOD_SURVIVAL * len(state.ids), MIN_MATCHES)


def _empty(picture: Picture) -> _State:
    xy = np.zeros((0, 2), np.float32)
    warps, templates = np.zeros((0, 2, 2), np.float32), Templates.cut(picture.smooth, xy)
    return _State(picture, np.zeros(0, np.int32), xy, xy, xy, templates, warps, np.zeros(0, np.float32))


def _select(state: _State, rows: np.ndarray) -> _State:
    per_track = ("ids", "xy", "motion", "keyframe_xy", "templates", "warps", "correlations")
    return replace(state, **{name: getattr(state, name)[rows] for name in per_track})


def _is_poor(state: _State) -> bool:
    return state.survival < POOR_SURVIVAL or len(state.ids) < 4 * MIN_MATCHES


def _better(first: _State, second: _State) -> _State:
    return second if len(second.ids) > len(first.ids) else first


def _same_motion(state: _State) -> Guess:
    if state.homography is None:
        return Guess(state.xy)
    guess = Guess.from_homography(state.xy, state.homography)
    is_gentle = np.abs(np.ptp(guess.xy - state.xy, axis=0)).max() < 0.05 * max(state.picture.grey.shape)
    xy = np.where(np.isnan(state.motion), guess.xy, state.xy + state.motion)
    return Guess(xy, None if is_gentle else state.homography)


def _follow(state: _State, picture: Picture, guess: Guess) -> _State:
    flow = Flow(state.picture, picture, state.xy, guess)
    guessed_warps = flow.warps @ state.warps
    xy, warps, correlations = state.templates.align(picture.smooth, flow.xy, guessed_warps)
    is_aligned = (correlations > MIN_CORRELATION) & (np.linalg.norm(xy - flow.xy, axis=1) < MAX_CORRECTION)
    is_kept = flow.is_found & is_aligned

    # Blur changes a patch for a while. Then optical flow alone continues the track, if its backward check passes.
    doubtful = np.flatnonzero(flow.is_found & ~is_aligned & (correlations > BLURRED_CORRELATION))
    if len(doubtful) > 0.1 * is_kept.sum():
        carried = doubtful[flow.leads_back(doubtful)]
        is_kept[carried], xy[carried], warps[carried] = True, flow.xy[carried], guessed_warps[carried]

    homography = None
    if is_kept.sum() >= MIN_MATCHES:
        homography, _ = fit_homography(state.xy[is_kept], xy[is_kept], 5.0, max_tries=50)
    expected_xy = guess.xy if homography is None else Guess.from_homography(state.xy, homography).xy
    # A few false tracks can give a homography that puts all others out of view.
    survival = is_kept.sum() / max(picture.contains(expected_xy).sum(), 0.4 * len(state.ids), 2 * MIN_MATCHES)
    moved = replace(state, picture=picture, xy=xy, motion=xy - state.xy, warps=warps, correlations=correlations)
    return replace(_select(moved, is_kept), is_keyframe=False, survival=survival, homography=homography)


def _finished(state: _State, following: _State) -> TrackedFrame:
    """A track's velocity is the mean of its motion into and out of the frame, or whichever of them it has."""
    onward = np.full_like(state.motion, np.nan)
    onward[np.searchsorted(state.ids, following.ids)] = following.motion
    velocity = np.where(np.isnan(onward), state.motion, (state.motion + onward) / 2)
    velocity = np.nan_to_num(np.where(np.isnan(velocity), onward, velocity))
    edges = state.templates.edges(state.warps)
    picture = state.picture.pack() if state.is_keyframe and len(state.ids) >= MIN_MATCHES else None
    return TrackedFrame(state.ids, state.xy, velocity.astype(np.float16), edges.astype(np.float16), picture)
