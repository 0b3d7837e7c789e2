"""The map of the latest keyframes. Older ones are forgotten, so time and memory for each stay flat."""

from dataclasses import dataclass, replace

import numpy as np

from ..mapping.layers import pair_votes
from ..mapping.map import MAX_NOISE, MIN_SHARED, Map, observations_of
from ..mapping.odometry import GUESSED_DEPTH_WEIGHT, Odometry
from ..shots import MAX_FOCAL_UNCERTAINTY, MIN_CORNERS
from ..solver.adjustment import TRACK_NOISE, Options
from ..solver.lens import FOCAL, Lens, LensPrior
from ..solver.locating import MAX_ERROR, NEAR, locate_one
from ..tracking.patches import cornerness, is_corner
from ..tracking.tracker import TrackedFrame

NUM_KEYFRAMES = 64
# All of them are adjusted together, with the lens, at these counts and then at this interval.
EARLY_ADJUSTMENTS, ADJUSTMENT_INTERVAL = (3, 4, 6, 8, 12, 16, 24), 16
MAX_STEPS = 8


@dataclass
class _Tracks:
    """What is known of each track, in the order of its rising `ids`."""

    ids: np.ndarray
    vote_logs: np.ndarray  # summed over the pairs of keyframes that it is in
    num_pairs: np.ndarray


class SlidingMap:
    """`lens` is where the estimate starts. Where no tracks tie a keyframe to the one before, the map starts anew."""

    map: Map  # from the first keyframe on

    def __init__(self, lens_prior: LensPrior, lens: Lens) -> None:
        self.lens_prior, self.has_focal = lens_prior, lens_prior.has_intrinsics
        self._first_lens, self._keyframes = lens, list[TrackedFrame]()
        self.num_tied = 0  # keyframes since the map last started

    @property
    def lens(self) -> Lens:
        return self.map.lens if self._keyframes else self._first_lens

    def add(self, keyframe: TrackedFrame, guessed_pose: np.ndarray) -> None:
        """`guessed_pose` is used only if the tracks cannot place it."""
        if self._keyframes:
            self._extend(keyframe)
            self._odometry.add(len(self.map) - 1)
        if not self._keyframes or self.map.starts_piece[-1]:
            self._start(keyframe, guessed_pose)
        self.num_tied += 1
        is_due = self.num_tied in EARLY_ADJUSTMENTS or not self.num_tied % ADJUSTMENT_INTERVAL
        if is_due:
            self._adjust_all()
        # A track that starts here has no depth yet, but already shows how the camera turns.
        ids = np.searchsorted(self._tracks.ids, keyframe.track_ids)
        is_new = self.map.hosts[ids] == len(self.map) - 1
        usual = self.map.usual_inverse_depths[-1]
        self.map.coordinates[ids[is_new]] = self.map.lens.rays(keyframe.xy[is_new]) * [1, 1, usual]

    def locate(self, frame: TrackedFrame, start: np.ndarray, min_share: float = 0.0) -> np.ndarray | None:
        """The pose of a frame after the last keyframe; None if few tracks, or under `min_share`, agree on it."""
        if not self._keyframes:
            return None
        frame, ids, weights = self._known_tracks(frame)
        if len(ids) < MIN_SHARED:
            return None
        seen = observations_of([frame])
        pose, errors = locate_one(start, self.map.points(ids), self.map.lens, seen, weights, (20.0, *NEAR))
        agrees = errors < MAX_ERROR
        is_enough = agrees.sum() >= max(MIN_SHARED, min_share * len(ids))
        return pose if is_enough and is_corner(seen.edges[agrees]).sum() >= MIN_CORNERS else None

    def best_tracks(self, frame: TrackedFrame, count: int) -> TrackedFrame:
        frame, _, weights = self._known_tracks(frame)
        return frame.select(np.sort(np.argsort(-weights * cornerness(frame.edges))[:count]))

    def _known_tracks(self, frame: TrackedFrame) -> tuple[TrackedFrame, np.ndarray, np.ndarray]:
        """Those of still points, with the points' numbers in the map, and their weights for a pose."""
        map, ids = self.map, np.searchsorted(self._tracks.ids, frame.track_ids).clip(max=len(self._tracks.ids) - 1)
        noise = np.where(np.isinf(map.noise[ids]), TRACK_NOISE, map.noise[ids])
        rows = np.flatnonzero((self._tracks.ids[ids] == frame.track_ids) & (noise < MAX_NOISE))
        ids, has_depth = ids[rows], self._odometry.has_depth(ids[rows], len(map) - 1)
        return frame.select(rows), ids, np.where(has_depth, 1, GUESSED_DEPTH_WEIGHT) * map.votes[ids] / noise[rows] ** 2

    def _start(self, keyframe: TrackedFrame, pose: np.ndarray) -> None:
        """The scene is taken to be as deep as it was, which keeps the scale roughly."""
        lens, usual = self.lens, self.map.usual_inverse_depths[-1] if self._keyframes else 1.0
        self._keyframes, self.num_tied = [keyframe], 0
        self._tracks = _Tracks(keyframe.track_ids, *np.zeros((2, len(keyframe.track_ids))))
        self._build(lens)
        self.map.world_from_camera[0], self.map.usual_inverse_depths[0] = pose, usual

    def _extend(self, keyframe: TrackedFrame) -> None:
        """A new map with this keyframe, and with all that the old one knew of the others."""
        old, old_tracks, old_leverage, last = self.map, self._tracks, self._odometry.leverage, self._keyframes[-1]
        num_dropped = max(len(self._keyframes) + 1 - NUM_KEYFRAMES, 0)
        self._keyframes = [*self._keyframes[num_dropped:], keyframe]
        ids = np.unique(np.concatenate([one.track_ids for one in self._keyframes]))
        _, kept, old_rows = np.intersect1d(ids, old_tracks.ids, True, return_indices=True)

        self._tracks = tracks = _Tracks(ids, *np.zeros((2, len(ids))))
        tracks.vote_logs[kept], tracks.num_pairs[kept] = old_tracks.vote_logs[old_rows], old_tracks.num_pairs[old_rows]
        shared, last_rows, rows = np.intersect1d(last.track_ids, keyframe.track_ids, True, return_indices=True)
        shared = np.searchsorted(ids, shared)
        tracks.vote_logs[shared] += np.log(pair_votes(last.xy[last_rows], keyframe.xy[rows], old.lens.size_hw))
        tracks.num_pairs[shared] += 1

        self._build(old.lens)
        map = self.map
        map.world_from_camera[:-1] = old.world_from_camera[num_dropped:]
        map.usual_inverse_depths[:-1] = old.usual_inverse_depths[num_dropped:]
        map.votes[kept] *= old.votes[old_rows] / old.first_votes[old_rows]
        was_adjusted = np.isfinite(old.noise[old_rows]) & np.isfinite(map.noise[kept])
        map.noise[kept[was_adjusted]] = old.noise[old_rows[was_adjusted]]
        self._odometry.leverage[kept] = old_leverage[old_rows]
        # A point whose host was dropped moves to the first keyframe that is left. For the others this changes nothing.
        in_host = old.points(old_rows).in_camera(map.world_from_camera[map.hosts[kept]])
        map.coordinates[kept] = np.column_stack([in_host[:, :2], old.coordinates[old_rows, 2]]) / in_host[:, 2:].clip(
            1e-3
        )

    def _build(self, lens: Lens) -> None:
        """The map numbers its points from 0, in the order of their tracks."""
        tracks = self._tracks
        votes = np.exp(tracks.vote_logs / tracks.num_pairs.clip(1))
        votes /= np.average(votes, weights=tracks.num_pairs + 1e-9)
        renumbered = [replace(one, track_ids=np.searchsorted(tracks.ids, one.track_ids)) for one in self._keyframes]
        self.map = Map(renumbered, votes, lens)
        self.map.starts_piece[0] = True
        self._odometry = Odometry(self.map, lambda first, second: np.eye(3))

    def _adjust_all(self) -> None:
        map = self.map
        adjustment, ids = map.adjustment(range(1, len(map)), map.seen, Options(self.lens_prior))
        if not len(ids):
            return
        map.accept(adjustment.run(MAX_STEPS, tolerance=3e-3), ids)
        self.has_focal = self.has_focal or bool(adjustment.lens_sigmas()[FOCAL][0] < MAX_FOCAL_UNCERTAINTY)
