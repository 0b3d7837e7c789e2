"""Placing keyframes one after another, each adjusted together with the few before it."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from .adjustment import Bundle, Options
from .locating import FAR, MAX_ERROR, NEAR, locate, locate_one
from .mapping import MIN_SHARED, Map
from .patches import cornerness
from .priors import ExpectedTurn
from .projection import Observations
from .summaries import weighted_quantile
from .two_views import epipolar_cost, fit_turn, motions, triangulate

MOVING_NOISE = 1.5  # pixels
MOTION_FRAMES = 20  # tracks count as neighbours by their places, and by how far they would part in this time
SUSPECT_VOTE = 0.03
WINDOW = 7  # keyframes that move in each adjustment
CONTEXT = 6  # older ones, which hold them in place
MIN_PARALLAX = 5.0  # pixels that a point at the usual depth must have moved before its depth is trusted
RIVAL_COST = 0.75  # a motion found from two views is tried if it explains them this much better than the map does


class Odometry:
    """`expected_turn` carries the path where no tracks do."""

    def __init__(self, map: Map, expected_turn: ExpectedTurn) -> None:
        self.map, self._expected_turn = map, expected_turn
        self._leverage = np.zeros(len(map.hosts))  # pixels of parallax, for each unit of inverse depth
        self.piece_start = 0

    def add(self, keyframe: int) -> None:
        """Place the next keyframe."""
        map = self.map
        if keyframe:
            map.usual_inverse_depths[keyframe] = map.usual_inverse_depths[keyframe - 1]
        if len(self._followed(keyframe)) < MIN_SHARED or not self._place(keyframe):
            self._start_piece(keyframe)
        new = map.seen_by(keyframe)
        new = new[map.hosts[new.points] == keyframe]
        map.coordinates[new.points] = map.lens.rays(new.xy) * [1, 1, map.usual_inverse_depths[keyframe]]

    def _start_piece(self, keyframe: int) -> None:
        self.piece_start = keyframe
        self.map.break_before(keyframe)
        if keyframe:
            step = np.eye(4)  # the model's unit is not the map's, so its travel is put in once both are known
            step[:3, :3] = self._expected_turn(keyframe, keyframe - 1)
            self.map.world_from_camera[keyframe] = self.map.world_from_camera[keyframe - 1] @ step

    def _place(self, keyframe: int) -> bool:
        """Whether enough tracks agree on a pose."""
        map, seen = self.map, self._followed(keyframe)
        has_depth = self._leverage[seen.points] * map.usual_inverse_depths[keyframe] > MIN_PARALLAX
        weights = np.where(has_depth, 1, 0.02) * map.votes[seen.points] / map.noise[seen.points] ** 2
        self._locate(keyframe, seen, weights)
        self._triangulate(seen[~has_depth])
        best = self._adjust(keyframe)

        is_shaky = np.sum(has_depth & (map.noise[seen.points] < 1)) < 3 * MIN_SHARED or keyframe - self.piece_start < 4
        anchor, ids, rays = self._widest_pair(keyframe)
        if len(ids) >= MIN_SHARED:
            votes = map.votes[ids] * cornerness(seen.edges[np.searchsorted(seen.points, ids)]).clip(0.01)
            favoured = _draw(votes, keyframe)
            own_cost = epipolar_cost(map.relative(keyframe, anchor), *rays, map.lens.focal, votes)
            for motion in motions(rays[0][favoured], rays[1][favoured], map.lens.focal, with_planes=is_shaky):
                if (
                    epipolar_cost(motion, *rays, map.lens.focal, votes)
                    < (1.5 if is_shaky else RIVAL_COST) * own_cost - 0.03
                ):
                    best = self._try_rival(anchor, keyframe, motion, ids, rays, best)

        if np.sum(np.linalg.norm(best.errors[best.seen.cameras == keyframe], axis=1) < 1) < MIN_SHARED:
            return False
        self._measure_leverage(seen)
        self._mark_movers(keyframe)
        ids = map.sound(seen).points
        ids = ids[self._leverage[ids] * map.usual_inverse_depths[keyframe] > MIN_PARALLAX]
        if len(ids) >= MIN_SHARED:  # a mean, because most of a view can be at infinity
            inverse_depths = map.inverse_depths(ids, keyframe)
            usual = np.minimum(inverse_depths, np.quantile(inverse_depths, 0.9)).mean()
            map.usual_inverse_depths[keyframe] = max(usual, map.usual_inverse_depths[keyframe] / 2)
        return True

    def _mark_movers(self, keyframe: int) -> None:
        """Tracks lose their say where most of those that move with them have moved against the scene.

        That catches a new track on a moving object before it has a record of its own.
        """
        map, seen = self.map, self.map.seen_by(keyframe)
        is_judged = map.hosts[seen.points] <= keyframe - 2
        if is_judged.sum() < MIN_SHARED:
            return
        ids = seen.points[is_judged]
        is_moving = map.noise[ids] > max(MOVING_NOISE, 3 * weighted_quantile(map.noise[ids], map.votes[ids]))
        place = np.hstack([seen.xy, MOTION_FRAMES * seen.velocity])
        is_suspect = is_moving[KDTree(place[is_judged]).query(place, 5)[1]].mean(1) > 0.5
        votes = map.first_votes[seen.points]
        map.votes[seen.points] = np.where(is_suspect, np.minimum(votes / 2, SUSPECT_VOTE), votes)

    def _followed(self, keyframe: int) -> Observations:
        seen = self.map.seen_by(keyframe)
        return seen[self.map.hosts[seen.points] < keyframe]

    def _locate(self, keyframe: int, seen: Observations, weights: np.ndarray) -> None:
        """From the pose before, turned to face the points."""
        map, points = self.map, self.map.points(seen.points)
        pose = map.world_from_camera[keyframe - 1].copy()
        pose[:3, :3] = pose[:3, :3] @ fit_turn(points.in_camera(pose), map.lens.rays(seen.xy), weights)[0]
        pose, errors = locate_one(pose, points, map.lens, seen, weights, FAR)
        if (agreeing := weights @ (errors < MAX_ERROR)) < 0.7 * weights.sum():
            is_trusted = weights > 0.1 * np.quantile(weights, 0.9)
            if is_trusted.sum() >= MIN_SHARED:
                start, _ = map.locate_robustly(seen[is_trusted])
                other, errors = locate_one(start, points, map.lens, seen, weights, NEAR)
                pose = other if weights @ (errors < MAX_ERROR) > agreeing else pose
        map.world_from_camera[keyframe] = pose

    def _triangulate(self, seen: Observations) -> None:
        """Without parallax, a point stays at the usual depth."""
        if len(seen):
            usual = self.map.usual_inverse_depths[seen.cameras[0]]
            inverse_depths, leverage = self.map.depths_from(seen.cameras[0], seen)
            evidence = (leverage * usual) ** 2
            self.map.coordinates[seen.points, 2] = ((evidence * inverse_depths + usual) / (evidence + 1)).clip(
                0, 20 * usual
            )

    def _measure_leverage(self, seen: Observations) -> None:
        self._leverage[seen.points] = np.maximum(
            self._leverage[seen.points], self.map.depths_from(seen.cameras[0], seen)[1]
        )

    def _adjust(self, keyframe: int, max_steps: int = 4) -> Bundle:
        free = range(max(keyframe - WINDOW, self.piece_start) + 1, keyframe + 1)
        seen = self.map.seen_by(max(free.start - CONTEXT, self.piece_start), keyframe)
        adjustment, ids = self.map.adjustment(free, seen, Options())
        self.map.accept(adjustment.run(max_steps, tolerance=0.01), ids)
        return adjustment.bundle

    def _widest_pair(self, keyframe: int) -> tuple[int, np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """The oldest keyframe of the window that saw a fair share of these tracks, their ids, and both sets of rays."""
        map, seen = self.map, self._followed(keyframe)
        enough = min(max(len(seen) // 3, 4 * MIN_SHARED), len(seen) - 1)
        anchor = max(int(np.sort(map.hosts[seen.points])[enough]), keyframe - WINDOW, self.piece_start)
        earlier = map.seen_by(anchor)
        ids, earlier_rows, rows = np.intersect1d(earlier.points, seen.points, return_indices=True)
        return anchor, ids, (map.lens.rays(earlier.xy[earlier_rows]), map.lens.rays(seen.xy[rows]))

    def _try_rival(
        self,
        anchor: int,
        keyframe: int,
        motion: np.ndarray,
        ids: np.ndarray,
        rays: tuple[np.ndarray, np.ndarray],
        best: Bundle,
    ) -> Bundle:
        """Build the window again around another motion from `anchor` to `keyframe`, and keep the better of the two.

        Turning and stepping sideways look alike, so an adjustment can settle on the wrong mixture and never leave it.
        """
        map = self.map
        touched = np.unique(map.seen_by(max(keyframe - WINDOW, 0), keyframe).points)
        before = map.world_from_camera.copy(), map.coordinates[touched], map.noise[touched]
        rival_depth = np.median(triangulate(motion, *rays)[0])
        if not rival_depth > 0:
            return best
        own_depth = max(np.median(map.inverse_depths(ids, anchor)), map.usual_inverse_depths[anchor] / 4)
        motion[:3, 3] *= rival_depth / own_depth
        map.world_from_camera[keyframe] = map.world_from_camera[anchor] @ np.linalg.inv(motion)

        # The shared points are placed from the pair, the keyframes between from those, and then the other points.
        in_anchor = np.column_stack([rays[0][:, :2], triangulate(motion, *rays)[0].clip(0)])
        pair_points = replace(map.points(ids), coordinates=in_anchor, hosts=np.full(len(ids), anchor))
        for between in range(anchor + 1, keyframe):
            seen = map.seen_by(between)
            seen = seen[np.isin(seen.points, ids)]
            seen = replace(seen, cameras=np.zeros_like(seen.cameras), points=np.searchsorted(ids, seen.points))
            start = map.world_from_camera[between : between + 1]
            map.world_from_camera[between] = locate(start, pair_points, map.lens, seen, np.ones(len(seen)), FAR)[0]
        for later in range(anchor + 1, keyframe + 1):
            self._triangulate(self._followed(later))
        rival = self._adjust(keyframe, max_steps=8)
        if rival.fit.cost < best.fit.cost:
            return rival
        map.world_from_camera, map.coordinates[touched], map.noise[touched] = before
        return best


def _draw(votes: np.ndarray, seed: int) -> np.ndarray:
    """Rows chosen with chances in proportion to their votes, for RANSAC, which knows no weights."""
    count = int(np.clip(votes.sum() / np.quantile(votes, 0.9), min(2 * MIN_SHARED, len(votes)), 150))
    return np.random.default_rng(seed).choice(len(votes), min(count, len(votes)), replace=False, p=votes / votes.sum())
