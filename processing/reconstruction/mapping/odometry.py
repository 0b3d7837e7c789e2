"""Placing keyframes one after another, each adjusted together with the few before it."""

import numpy as np
from scipy.spatial import KDTree

from ..priors import ExpectedTurn
from ..robust_statistics import weighted_quantile
from ..solver.adjustment import Bundle, Options
from ..solver.locating import FAR, MAX_ERROR, NEAR, locate_one
from ..solver.projection import Observations
from ..solver.two_views import fit_turn
from .alternative_motions import Pair, impose, rival_motions, widest_pair
from .map import MAX_NOISE, MIN_SHARED, Map

MOVING_NOISE = 1.5  # pixels
MOTION_FRAMES = 20  # tracks count as neighbours by their places, and by how far they would part in this time
SUSPECT_VOTE = 0.03
WINDOW = 7  # keyframes that move in each adjustment
CONTEXT = 6  # older ones, which hold them in place
MIN_PARALLAX = 5.0  # pixels that a point at the usual depth must have moved before its depth is trusted
GUESSED_DEPTH_WEIGHT = 0.02  # of the other points, in a new keyframe's first pose
SHAKY_START = 4  # keyframes of a piece


class Odometry:
    """Where tracking is lost, the model's `expected_turn` continues the path."""

    def __init__(self, map: Map, expected_turn: ExpectedTurn) -> None:
        self.map, self._expected_turn = map, expected_turn
        self.leverage = np.zeros(len(map.hosts))  # pixels of parallax, for each unit of inverse depth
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
        has_depth = self.has_depth(seen.points, keyframe)
        weights = np.where(has_depth, 1, GUESSED_DEPTH_WEIGHT) * map.votes[seen.points] / map.noise[seen.points] ** 2
        self._locate(keyframe, seen, weights)
        self._triangulate(keyframe, seen[~has_depth])
        best = self._adjust(keyframe)

        num_trusted = np.sum(has_depth & (map.noise[seen.points] < MAX_NOISE))
        is_shaky = num_trusted < 3 * MIN_SHARED or keyframe - self.piece_start < SHAKY_START
        pair = widest_pair(map, seen, max(keyframe - WINDOW, self.piece_start))
        for motion in rival_motions(map, pair, is_shaky):
            best = self._try_rival(pair, motion, best)
        errors = np.linalg.norm(best.errors[best.seen.cameras == keyframe], axis=1)
        if np.sum(errors < MAX_NOISE) < MIN_SHARED:
            return False

        _, leverage = map.depths_from(keyframe, seen)
        self.leverage[seen.points] = np.maximum(self.leverage[seen.points], leverage)
        self._mark_movers(keyframe)
        self._measure_usual_depth(keyframe, map.static(seen).points)
        return True

    def has_depth(self, ids: np.ndarray, keyframe: int) -> np.ndarray:
        return self.leverage[ids] * self.map.usual_inverse_depths[keyframe] > MIN_PARALLAX

    def _measure_usual_depth(self, keyframe: int, ids: np.ndarray) -> None:
        """A trimmed mean and not a median, because most of a view can be at infinity."""
        map, ids = self.map, ids[self.has_depth(ids, keyframe)]
        if len(ids) >= MIN_SHARED:
            inverse_depths = map.inverse_depths(ids, keyframe)
            usual = np.minimum(inverse_depths, np.quantile(inverse_depths, 0.9)).mean()
            map.usual_inverse_depths[keyframe] = max(usual, map.usual_inverse_depths[keyframe] / 2)

    def _mark_movers(self, keyframe: int) -> None:
        """Down-weight a track if most tracks that move like it are outliers.

        That catches a new track on a moving object before it has errors of its own.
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
        """Find a pose, starting from the previous one; or by RANSAC, if that leaves many outliers."""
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

    def _triangulate(self, keyframe: int, seen: Observations) -> None:
        inverse_depths, leverage = self.map.depths_from(keyframe, seen)
        usual = self.map.usual_inverse_depths[keyframe]
        self.map.set_depths(seen.points, leverage**2 * inverse_depths, leverage**2, usual)

    def _adjust(self, keyframe: int, max_steps: int = 4) -> Bundle:
        free = range(max(keyframe - WINDOW, self.piece_start) + 1, keyframe + 1)
        seen = self.map.seen_by(max(free.start - CONTEXT, self.piece_start), keyframe)
        adjustment, ids = self.map.adjustment(free, seen, Options())
        self.map.accept(adjustment.run(max_steps, tolerance=0.01), ids)
        return adjustment.bundle

    def _try_rival(self, pair: Pair, motion: np.ndarray, best: Bundle) -> Bundle:
        """Solve the window again from an alternative motion, and keep the better of the two."""
        map = self.map
        touched = np.unique(map.seen_by(max(pair.last - WINDOW, 0), pair.last).points)
        before = map.world_from_camera.copy(), map.coordinates[touched], map.noise[touched]
        impose(map, pair, motion)
        for keyframe in range(pair.first + 1, pair.last + 1):
            self._triangulate(keyframe, self._followed(keyframe))
        rival = self._adjust(pair.last, max_steps=8)
        if rival.fit.cost < best.fit.cost:
            return rival
        map.world_from_camera, map.coordinates[touched], map.noise[touched] = before
        return best
