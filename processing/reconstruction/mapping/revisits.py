"""Seeing old points again. A keyframe that comes back to a place is tied to the points that were mapped there."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..solver.locating import NEAR, locate_one
from ..solver.projection import Observations, project
from ..tracking.flow import LEVELS, Flow, Guess
from ..tracking.patches import Templates, is_corner
from ..tracking.pictures import BORDER, Picture
from .map import Map

T = TypeVar("T")
R = TypeVar("R")

MAX_POINTS = 200  # looked for in each pair of keyframes
MIN_CORRELATION = 0.75
MAX_SHIFT = 3.0  # pixels between where a point is expected and where its patch is found
NUM_NEIGHBOURS = 40  # keyframes that look at the nearest places, among which partners are chosen
NUM_PARTNERS = 2
MIN_NEW = 30  # points that a partner must have in view, and that the keyframe does not see yet
MAX_VIEW_CHANGE = 0.7  # the distance between the cameras, over that to the points
MIN_SEEDS = 8  # points found by optical flow, from which the rest are predicted
MIN_CORNERS = 12
DRIFT_FREE_STEPS = 12  # over so few keyframes, a point is where the map expects it
GOOD_SHARE, MIN_SHARE = 0.35, 0.2  # of the points in view that are found


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
        return list(pool.map(function, items))


@dataclass(frozen=True, eq=False)
class Sighting:
    """An old keyframe's points in a new one, and the pose that they give the new one."""

    old: int
    new: int
    seen: Observations
    world_from_camera: np.ndarray
    share: float  # of the corners in view that were found

    @property
    def num_corners(self) -> int:
        return int(is_corner(self.seen.edges).sum())

    @property
    def is_sound(self) -> bool:
        return self.num_corners >= MIN_CORNERS and self.share >= MIN_SHARE


class Revisits:
    def __init__(self, map: Map) -> None:
        self.map = map
        self.points = [self._best_points(keyframe) for keyframe in range(len(map))]
        self.picture = lru_cache(32)(lambda keyframe: Picture.unpack(map.pictures[keyframe]))
        self._templates = lru_cache(32)(
            lambda keyframe: Templates.cut(self.picture(keyframe).smooth, self.points[keyframe].xy)
        )

    def _best_points(self, keyframe: int) -> Observations:
        """Static points, with corners before edges."""
        seen = self.map.static(self.map.seen_by(keyframe))
        badness = (seen.edges**2).sum(1) + self.map.noise[seen.points]
        return seen[np.sort(np.argsort(badness, kind="stable")[:MAX_POINTS])]

    def nearby(self, looks_ahead: bool) -> list[Sighting]:
        """For every second keyframe, the points of earlier ones that the map already puts in its view.

        With `looks_ahead`, the points of later ones, for the other keyframes, from the first on.
        """
        map, poses, groups = self.map, self.map.world_from_camera, self.map.groups()
        targets = poses[:, :3, 3] + poses[:, :3, 2] / map.usual_inverse_depths[:, None]
        _, neighbours = KDTree(targets).query(targets, range(1, min(NUM_NEIGHBOURS, len(map)) + 1))

        def revisit(new: int) -> list[Sighting]:
            near = neighbours[new]
            baselines = np.linalg.norm(poses[near, :3, 3] - poses[new, :3, 3], axis=1) * map.usual_inverse_depths[near]
            is_in_time = near > new + 1 if looks_ahead else near < new - 1
            near = near[is_in_time & (groups[near] == groups[new]) & (baselines < MAX_VIEW_CHANGE)]
            sightings = [self._sight_nearby(old, new) for old in self._partners(np.sort(near), new)]
            return [one for one in sightings if one.is_sound]

        return [found for each in in_parallel(revisit, range(0 if looks_ahead else 1, len(map), 2)) for found in each]

    def _partners(self, candidates: np.ndarray, new: int) -> list[int]:
        """Choose a few keyframes to match against: the best of each period, from the oldest to the latest."""
        if not len(candidates):
            return []
        offered = Observations.concatenate([self.points[old] for old in candidates])
        xy = project(self.map.world_from_camera[new], self.map.points(offered.points), self.map.lens)
        is_seen = np.isin(offered.points, self.map.seen_by(new).points)
        is_useful = self._is_inside(xy) & is_corner(offered.edges) & ~is_seen
        partners, counts = np.unique(offered.cameras[is_useful], return_counts=True)
        rows = np.flatnonzero(counts >= max(MIN_NEW, counts.max(initial=0) / 3))
        return [int(partners[part[counts[part].argmax()]]) for part in np.array_split(rows, NUM_PARTNERS) if len(part)]

    def _sight_nearby(self, old: int, new: int) -> Sighting:
        pose = self.map.world_from_camera[new]
        direct = self.sight(old, new, pose)
        if direct.share > GOOD_SHARE or abs(new - old) <= DRIFT_FREE_STEPS:
            return direct
        # After drift, the points may be too far from their predictions for patch alignment.
        xy = project(pose, self.map.points(self.points[old].points), self.map.lens)
        is_inside = self._is_inside(xy)
        guess = Guess.from_matches(self.points[old].xy, self.points[old].xy[is_inside], xy[is_inside])
        searched = None if guess is None else self.search(old, new, replace(guess, levels=LEVELS))
        return searched if searched and searched.num_corners > direct.num_corners else direct

    def search(self, old: int, new: int, guess: Guess) -> Sighting | None:
        """From a rough guess: optical flow finds a few points, they give a pose, and the pose finds the rest."""
        seen = self.points[old]
        flow = Flow(self.picture(old), self.picture(new), seen.xy, guess)
        warps = np.broadcast_to(flow.warps, (len(seen), 2, 2))
        found, correlations = self._align(old, new, flow.xy, warps)
        seeds = found[flow.is_found & (correlations > 0.85) & is_corner(found.edges)]
        if len(seeds) < MIN_SEEDS:
            return None
        pose, is_inlier = self.map.locate_robustly(seeds)
        if is_inlier.sum() < MIN_SEEDS:
            return None
        sighting = self.sight(old, new, pose)
        return sighting if sighting.is_sound else None

    def sight(self, old: int, new: int, pose: np.ndarray) -> Sighting:
        """From a pose that is right to a few pixels."""
        map, seen = self.map, self.points[old]
        points = map.points(seen.points)
        # Each patch is warped as if it faced the old camera.
        in_old = np.column_stack([map.lens.rays(seen.xy)[:, :2], map.inverse_depths(seen.points, old)])
        steps = np.array([[0, 0], [1, 0], [0, 1]]) / map.lens.focal_xy  # none, a pixel to the right, and one down
        shifted = (replace(points, coordinates=in_old + [*step, 0], hosts=seen.cameras) for step in steps)
        moved = [project(pose, one, map.lens) for one in shifted]
        warps = np.stack([moved[1] - moved[0], moved[2] - moved[0]], -1)
        expected = project(pose, points, map.lens)
        is_inside = self._is_inside(expected) & np.isfinite(warps).all((1, 2))
        expected[~is_inside], warps[~is_inside] = -1, np.eye(2)
        expected -= map.lens.delays(expected)[:, None] * self._velocity(new, expected)

        found, correlations = self._align(old, new, expected, warps)
        found = found[(correlations > MIN_CORRELATION) & (np.linalg.norm(found.xy - expected, axis=1) < MAX_SHIFT)]
        if len(found) >= MIN_SEEDS:
            points, weights = map.points(found.points), np.ones(len(found))
            pose, errors = locate_one(pose, points, map.lens, found, weights, NEAR, map.turns_only)
            found = found[errors < 2]
        num_in_view = np.sum(is_inside & is_corner(seen.edges))
        return Sighting(old, new, found, pose, is_corner(found.edges).sum() / max(num_in_view, 1))

    def _align(self, old: int, new: int, xy: np.ndarray, warps: np.ndarray) -> tuple[Observations, np.ndarray]:
        templates, ids = self._templates(old), self.points[old].points
        xy, warps, correlations = templates.align(self.picture(new).smooth, xy, warps)
        found = Observations(np.full(len(ids), new), ids, xy, self._velocity(new, xy), templates.edges(warps))
        return found, correlations

    def _velocity(self, keyframe: int, xy: np.ndarray) -> np.ndarray:
        """The image velocity of the nearest track."""
        own = self.map.seen_by(keyframe)
        return own.velocity[KDTree(own.xy).query(np.nan_to_num(xy))[1]] if len(own) else np.zeros_like(xy)

    def _is_inside(self, xy: np.ndarray) -> np.ndarray:
        return ((xy > BORDER) & (xy < np.array(self.map.lens.size_hw[::-1]) - BORDER)).all(1)
