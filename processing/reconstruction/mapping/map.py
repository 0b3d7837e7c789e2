"""A shot's map: its keyframes, a point for each track, and where each point was seen."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..solver.adjustment import TRACK_NOISE, Adjustment, Bundle, Options
from ..solver.lens import Lens
from ..solver.locating import MAX_ERROR, NEAR, locate_by_ransac, locate_one
from ..solver.projection import Observations, Points
from ..solver.two_views import fit_turn, triangulate
from ..tracking.tracker import TrackedFrame

MIN_SHARED = 12  # tracks that tie a keyframe to the one before
MAX_NEARNESS = 20  # how many times nearer than usual a new point can be
MAX_NOISE = 1.0  # pixels; a track with more is not on a still point


class Map:
    """Keyframes are numbered from 0. A point has its track's number, and the track's first keyframe is its host.

    A piece is a run of keyframes that tracks tie together. A group is the pieces that revisits tie into one world.

    Attributes:
        seen: Sorted by keyframe.
        noise: Each point's usual error, in pixels.
        usual_inverse_depths: Of what each keyframe sees. It is the local unit of length.
        first_votes, votes: Each point's weight by `track_votes`, and as it is now.
        turns_only: Whether all keyframes are in one place.
        revisited: Pairs of keyframes, far apart in time, that share points.
        starts_piece: Which keyframes no tracks tie to the one before.
    """

    def __init__(self, keyframes: list[TrackedFrame], votes: np.ndarray, lens: Lens) -> None:
        self.first_votes, self.votes, self.lens = votes, votes.copy(), lens
        self.pictures = [frame.picture for frame in keyframes if frame.picture is not None]
        self.turns_only = False
        self.revisited: list[tuple[int, int]] = []
        self.corners = [frame.xy for frame in keyframes]
        self.world_from_camera = np.tile(np.eye(4), (len(keyframes), 1, 1))
        self.usual_inverse_depths = np.ones(len(keyframes))
        self.starts_piece = np.zeros(len(keyframes), bool)
        seen = observations_of(keyframes)
        ids, first_rows, counts = np.unique(seen.points, return_index=True, return_counts=True)
        self.hosts = np.zeros(len(votes), np.int64)
        self.hosts[ids] = seen.cameras[first_rows]
        self.coordinates = np.zeros((len(self.hosts), 3))
        self.noise = np.full(len(self.hosts), np.inf)
        self.noise[ids[counts > 1]] = TRACK_NOISE
        self.seen = seen[np.isfinite(self.noise[seen.points])]  # a point that is seen once says nothing

    def __len__(self) -> int:
        return len(self.world_from_camera)

    def points(self, ids: np.ndarray | slice = slice(None)) -> Points:
        return Points(self.coordinates[ids], self.hosts[ids], self.world_from_camera)

    def seen_by(self, first: int, last: int | None = None) -> Observations:
        """The observations of one keyframe, or of those from `first` to `last`."""
        start, stop = np.searchsorted(self.seen.cameras, [first, (first if last is None else last) + 1])
        return self.seen[start:stop]

    def static(self, seen: Observations) -> Observations:
        """The observations of static points. A track that started after the last keyframe has no point."""
        return seen[(seen.points < len(self.noise)) & (self.noise.take(seen.points, mode="clip") < MAX_NOISE)]

    def inverse_depths(self, ids: np.ndarray, keyframe: int) -> np.ndarray:
        points = self.points(ids)
        return points.coordinates[:, 2] / points.in_camera(self.world_from_camera[keyframe])[:, 2].clip(1e-3)

    def add(self, more: list[Observations]) -> None:
        seen = Observations.concatenate([self.seen, *more])
        _, rows = np.unique(seen.cameras * len(self.hosts) + seen.points, return_index=True)
        self.seen = seen[rows]

    def break_before(self, keyframe: int) -> None:
        """Start a piece there. The few tracks that cross into it are treated as outliers."""
        self.starts_piece[keyframe] = True
        crossing = self.seen_by(keyframe).points
        if len(crossing := crossing[self.hosts[crossing] < keyframe]):
            self.seen = self.seen[(self.seen.cameras < keyframe) | ~np.isin(self.seen.points, crossing)]

    def move(self, world_from_camera: np.ndarray, growth: np.ndarray) -> None:
        """Set new poses, and scale lengths around each keyframe by its factor. Points move with their hosts."""
        self.world_from_camera = world_from_camera
        self.coordinates[:, 2] /= growth[self.hosts]
        self.usual_inverse_depths /= growth

    def triangulate(self) -> None:
        """Place every point anew from the poses. One without parallax gets the usual depth."""
        sums = np.zeros((2, len(self.hosts)))
        for keyframe in range(len(self)):
            seen = self.seen_by(keyframe)
            is_new = self.hosts[seen.points] == keyframe
            self.coordinates[seen.points[is_new]] = self.lens.rays(seen.xy[is_new])
            inverse_depths, leverage = self.depths_from(keyframe, seen[~is_new])
            sums[:, seen.points[~is_new]] += leverage**2 * inverse_depths, leverage**2
        self.set_depths(slice(None), sums[0], sums[1], self.usual_inverse_depths[self.hosts])

    def set_depths(self, ids: np.ndarray | slice, totals: np.ndarray, weights: np.ndarray, usual: np.ndarray) -> None:
        """Set weighted means of inverse depths, with the usual one as a prior worth one pixel of parallax."""
        self.coordinates[ids, 2] = ((totals + 1 / usual) / (weights + usual**-2)).clip(0, MAX_NEARNESS * usual)

    def depths_from(self, keyframe: int, seen: Observations) -> tuple[np.ndarray, np.ndarray]:
        """Inverse depths from the points' hosts and one keyframe, and the pixels of parallax for each unit of them."""
        host_rays = np.column_stack([self.coordinates[seen.points, :2], np.ones(len(seen))])
        world_from_host = self.world_from_camera[self.hosts[seen.points]]
        camera_from_host = np.linalg.inv(self.world_from_camera[keyframe]) @ world_from_host
        inverse_depths, leverage = triangulate(camera_from_host, host_rays, self.lens.rays(seen.xy))
        return inverse_depths, leverage * self.lens.focal

    def groups(self) -> np.ndarray:
        """A number for each keyframe, the same for those that shared points tie into one world."""
        pieces = self.starts_piece.cumsum() - 1
        ties = pieces[self.seen.cameras], pieces[self.hosts[self.seen.points]]
        graph = coo_array((np.ones(len(self.seen), bool), ties), shape=(pieces[-1] + 1,) * 2)
        return connected_components(graph, directed=False)[1][pieces]

    def oldest_neighbour(self, keyframe: int) -> int:
        """The first keyframe that shares a fair number of tracks with this one."""
        hosts = np.sort(self.hosts[self.seen_by(keyframe).points])
        return int(hosts[MIN_SHARED]) if len(hosts) > MIN_SHARED else keyframe

    def locate_robustly(self, seen: Observations) -> tuple[np.ndarray, np.ndarray]:
        """The pose that most of one camera's observations agree on, and which of them do."""
        points = self.points(seen.points)
        if not self.turns_only:
            return locate_by_ransac(points, self.lens, seen)
        pose = np.eye(4)
        pose[:3, :3] = fit_turn(points.in_camera(pose), self.lens.rays(seen.xy))[0]
        pose, errors = locate_one(pose, points, self.lens, seen, np.ones(len(seen)), NEAR, turns_only=True)
        return pose, errors < MAX_ERROR

    def adjustment(self, free: range, seen: Observations, options: Options) -> tuple[Adjustment, np.ndarray]:
        """A bundle adjustment of the `free` keyframes and their points, on those points' observations in `seen`.

        Returns it with the ids of its points.
        """
        is_wanted = np.zeros(len(self.hosts), bool)
        is_wanted[self.seen_by(free.start, free.stop - 1).points] = True
        rows = np.flatnonzero(is_wanted[seen.points])
        rows = rows[np.argsort(seen.points[rows], kind="stable")]
        ids, counts = np.unique(seen.points[rows], return_counts=True)
        rows, ids, counts = rows[np.repeat(counts > 1, counts)], ids[counts > 1], counts[counts > 1]
        seen = replace(seen[rows], points=np.repeat(np.arange(len(ids)), counts))

        points, votes = self.points(ids), self.votes[ids]
        bundle = Bundle(self.world_from_camera, points, self.lens, seen, votes, options.hopeless_noise)
        is_free = np.zeros(len(self), bool)
        is_free[free.start : free.stop] = True
        usual = self.usual_inverse_depths[self.hosts[ids]]
        return Adjustment(bundle, is_free, usual, options.lens_prior, self.turns_only), ids

    def accept(self, bundle: Bundle, ids: np.ndarray) -> None:
        self.world_from_camera, self.lens = bundle.world_from_camera, bundle.lens
        self.coordinates[ids], self.noise[ids] = bundle.points.coordinates, bundle.fit.noise

    def relative(self, first: int, second: int) -> np.ndarray:
        """`first_from_second`."""
        return np.linalg.inv(self.world_from_camera[first]) @ self.world_from_camera[second]


def observations_of(frames: list[TrackedFrame]) -> Observations:
    return Observations(
        np.repeat(np.arange(len(frames)), [len(frame.track_ids) for frame in frames]),
        np.concatenate([frame.track_ids for frame in frames], dtype=np.int64),
        np.concatenate([frame.xy for frame in frames]),
        np.concatenate([frame.velocity for frame in frames], dtype=np.float32),
        np.concatenate([frame.edges for frame in frames], dtype=np.float32),
    )
