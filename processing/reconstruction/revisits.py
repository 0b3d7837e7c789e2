"""Seeing old points again. A keyframe that comes back to a place is tied to the points that were mapped there."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cv2
import numpy as np
from scipy.spatial import KDTree

from .flow import Flow, Guess
from .mapping import Map
from .matching import MIN_MATCHES
from .patches import Templates
from .pictures import Picture
from .projection import Observations, errors, project

T, R = TypeVar("T"), TypeVar("R")

MAX_POINTS = 150  # looked for in each pair of keyframes
MIN_CORRELATION = 0.85
NUM_NEIGHBOURS = 40  # keyframes that look at the nearest places, among which partners are chosen
MIN_OVERLAP = 0.35  # the share of an old keyframe's points that must be in view
MAX_FOLLOWED = 0.25  # if more of those are still being tracked, the pair has little to add
MAX_VIEW_CHANGE = 0.5  # the distance between the cameras, over that to the points
MAX_SURPRISE = 0.04  # the median distance of points from where the map expects them, over the picture's longer side


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
        return list(pool.map(function, items))


def best_points(map: Map, keyframe: int) -> Observations:
    """Sound ones, and corners before edges."""
    seen = map.sound(map.seen_by(keyframe))
    return seen[np.sort(np.argsort((seen.edges**2).sum(1) + map.noise[seen.points], kind="stable")[:MAX_POINTS])]


def find_again(map: Map, seen: Observations, keyframe: int, guess: Guess) -> Observations:
    """Those of another keyframe's observations that this one shows too."""
    old, new = Picture.unpack(map.pictures[seen.cameras[0]]), Picture.unpack(map.pictures[keyframe])
    flow, templates = Flow(old, new, seen.xy, guess), Templates.cut(old.smooth, seen.xy)
    xy, warps, correlations = templates.align(new.smooth, flow.xy, np.broadcast_to(flow.warps, (len(seen), 2, 2)))
    is_found = flow.is_found & (correlations > MIN_CORRELATION) & (np.linalg.norm(xy - flow.xy, axis=1) < 2)
    own = map.seen_by(keyframe)
    velocity = own.velocity[KDTree(own.xy).query(np.nan_to_num(xy))[1]] if len(own) else np.zeros_like(xy)
    return Observations(np.full(len(seen), keyframe), seen.points, xy, velocity, templates.edges(warps))[is_found]


def nearby_revisits(map: Map) -> list[Observations]:
    """New observations, for keyframes that the map already puts in front of older keyframes' points."""
    points = [best_points(map, keyframe) for keyframe in range(len(map))]
    poses, groups = map.world_from_camera, map.groups()
    targets = poses[:, :3, 3] + poses[:, :3, 2] / map.usual_inverse_depths[:, None]
    _, neighbours = KDTree(targets).query(targets, range(1, min(NUM_NEIGHBOURS, len(map)) + 1))

    def revisit(keyframe: int) -> list[Observations]:
        near = neighbours[keyframe]
        candidates = [old for old in near[groups[near] == groups[keyframe]] if abs(old - keyframe) > 1]
        views = {old: _in_view(map, points[old], keyframe) for old in candidates if len(points[old])}
        partners = sorted(old for old, view in views.items() if view and old < keyframe)
        # The oldest undoes the most drift, and the one that shares most is the likeliest to be found.
        chosen = {partners[0], max(partners, key=lambda old: len(views[old][0]))} if partners else set()
        return [_confirmed(map, find_again(map, views[old][0], keyframe, views[old][1])) for old in sorted(chosen)]

    return [found for each in in_parallel(revisit, range(len(map))) for found in each]


def _in_view(map: Map, seen: Observations, keyframe: int) -> tuple[Observations, Guess] | None:
    old = seen.cameras[0]
    baseline = np.linalg.norm(map.world_from_camera[old, :3, 3] - map.world_from_camera[keyframe, :3, 3])
    if baseline * map.usual_inverse_depths[old] > MAX_VIEW_CHANGE:
        return None
    xy = project(map.world_from_camera[keyframe], map.points(seen.points), map.lens)
    is_inside = ((xy > 0) & (xy < map.lens.size_hw[::-1])).all(1)
    is_followed = np.isin(seen.points, map.seen_by(keyframe).points, assume_unique=True)
    if is_inside.mean() < MIN_OVERLAP or is_followed.sum() > MAX_FOLLOWED * is_inside.sum():
        return None
    is_wanted = is_inside & ~is_followed
    if is_wanted.sum() < MIN_MATCHES:
        return None
    homography, _ = cv2.findHomography(seen.xy[is_wanted], xy[is_wanted])
    return None if homography is None else (seen[is_wanted], Guess(xy[is_wanted].astype(np.float32), homography, levels=2))


def _confirmed(map: Map, found: Observations) -> Observations:
    """Drift moves all points alike, and false matches scatter."""
    if len(found) < MIN_MATCHES:
        return found[:0]
    surprise = errors(map.world_from_camera, map.points(), map.lens, found)
    if np.median(np.linalg.norm(surprise, axis=1)) > MAX_SURPRISE * max(map.lens.size_hw):
        return found[:0]
    is_inlier = map.locate_robustly(found)[1]
    return found[is_inlier] if is_inlier.sum() >= max(MIN_MATCHES, len(found) / 2) else found[:0]
