"""Closing loops: finding revisits by looks alone, where the path has drifted or broken, and bending it to fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from .flow import Guess
from .mapping import Map
from .matching import Features, describe, detect, match
from .pictures import Picture
from .pose_graph import Edge, solve_pose_graph
from .projection import Observations
from .revisits import Revisits, in_parallel

STRIDE = 2  # neighbouring keyframes look alike, so only some are described
NUM_WORDS = 32
NUM_CANDIDATES = 2
MIN_INLIERS = 20
MIN_INLIER_SHARE = 0.3  # of the points that should be in view. Less is a repeated pattern, or one object that moved
GAP_WEIGHT = 1e-4  # of the model's guess across a gap, beside a tracked step
# How far a path can have drifted, as a constant and for each step between the two keyframes.
DRIFT_ROTATION, DRIFT_POSITION = np.radians([5, 0.3]), np.array([0.15, 0.015])


@dataclass(frozen=True)
class Loop:
    edge: Edge
    seen: Observations


def close_loops(map: Map) -> bool:
    """Whether there were any."""
    loops = [loop for loop in _find_loops(map) if _is_within_drift(map, loop.edge)]
    if not loops:
        return False
    steps = _steps(map)
    poses, growth = solve_pose_graph(map.world_from_camera, map.usual_inverse_depths, steps + [one.edge for one in loops])
    # A false loop contradicts the true ones, and is still open once they are closed.
    closed = [loop for loop in loops if _is_closed(loop.edge, poses, growth, map.usual_inverse_depths)]
    if len(closed) < len(loops):
        poses, growth = solve_pose_graph(map.world_from_camera, map.usual_inverse_depths, steps + [one.edge for one in closed])
    map.move(poses, growth)
    map.add([loop.seen for loop in closed])
    return bool(closed)


def _find_loops(map: Map) -> list[Loop]:
    pieces, revisits = map.starts_piece.cumsum(), Revisits(map)
    is_end = map.starts_piece | np.append(map.starts_piece[1:], True)
    keyframes = np.flatnonzero(is_end | (np.arange(len(map)) % STRIDE == 0))

    def describe_keyframe(keyframe: int) -> Features:
        return describe(Picture.unpack(map.pictures[keyframe]), map.corners[keyframe])

    features = dict(zip(keyframes.tolist(), in_parallel(describe_keyframe, keyframes), strict=True))
    summaries = _summaries(list(features.values()))

    def loops_of(row: int) -> list[Loop]:
        new = int(keyframes[row])
        likeness = summaries[: row] @ summaries[row]
        likeness[(keyframes[:row] >= map.oldest_neighbour(new) - STRIDE) & (pieces[keyframes[:row]] == pieces[new])] = -1
        for old in _best(keyframes, likeness):
            if loop := _verify(revisits, old, new, features[old], features[new]):
                return [loop]
        return []

    def loops_across_gaps(row: int) -> list[Loop]:
        """The camera may have moved far, so these use features that are found at any size and angle."""
        end = int(keyframes[row])
        likeness = np.where(pieces[keyframes] == pieces[end], -1, summaries @ summaries[row])
        beside = [end - 1, end - 2] if map.starts_piece[end] else []
        others = [other for other in dict.fromkeys(beside + _best(keyframes, likeness)) if other >= 0]
        own = detect(Picture.unpack(map.pictures[end]))
        for other in others:
            theirs = detect(Picture.unpack(map.pictures[other]))
            if loop := _verify(revisits, other, end, theirs, own) or _verify(revisits, end, other, own, theirs):
                return [loop]
        return []

    found = in_parallel(loops_of, range(len(keyframes)))
    if pieces[-1] > 1:
        found += in_parallel(loops_across_gaps, np.flatnonzero(is_end[keyframes]))
    return [loop for loops in found for loop in loops]


def _best(keyframes: np.ndarray, likeness: np.ndarray) -> list[int]:
    return [int(keyframes[row]) for row in np.argsort(-likeness)[:NUM_CANDIDATES] if likeness[row] > 0]


def _summaries(features: list[Features]) -> np.ndarray:
    """One vector for each picture, by VLAD (Jégou et al., 2010) over the video's own vocabulary."""
    spread = features[:: max(len(features) // 50, 1)]
    sample = np.concatenate([one.descriptors[::4] for one in spread])
    if len(sample) < NUM_WORDS:
        return np.zeros((len(features), 1))
    words = sample[np.linspace(0, len(sample) - 1, NUM_WORDS).astype(int)]
    for _ in range(5):  # k-means
        members = _members(sample, words)
        words = (members.T @ sample + words) / (members.sum(0)[:, None] + 1)
    summaries = []
    for one in features:
        members = _members(one.descriptors, words)
        residuals = members.T @ one.descriptors - members.sum(0)[:, None] * words
        summaries.append((residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-6)).ravel())
    return np.array(summaries)


def _members(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    """One-hot rows for the nearest word."""
    return np.eye(NUM_WORDS, dtype=np.float32)[(descriptors @ words.T - (words**2).sum(1) / 2).argmax(1)]


def _verify(revisits: Revisits, old: int, new: int, old_features: Features, new_features: Features) -> Loop | None:
    """A loop holds if one pose explains where the new keyframe shows many of the old one's points."""
    map, matches = revisits.map, match(old_features, new_features)
    if not len(matches) or len(revisits.points[old]) < MIN_INLIERS:
        return None
    guess = Guess.from_matches(revisits.points[old].xy, old_features.xy[matches[:, 0]], new_features.xy[matches[:, 1]])
    sighting = guess and revisits.search(old, new, guess)
    if not sighting or sighting.num_corners < MIN_INLIERS or sighting.share < MIN_INLIER_SHARE:
        return None
    scale = _scale(map, sighting.seen, sighting.world_from_camera)
    relative = np.linalg.inv(map.world_from_camera[old]) @ sighting.world_from_camera
    edge = Edge(old, new, relative, scale or 1.0, weight=0.3, scale_weight=0.1 if scale else GAP_WEIGHT)
    return Loop(edge, sighting.seen)


def _scale(map: Map, found: Observations, pose: np.ndarray) -> float | None:
    """From the depths of the old points and of the new keyframe's own points beside them."""
    keyframe = found.cameras[0]
    own = map.sound(map.seen_by(keyframe))
    if not len(own):
        return None
    distances, nearest = KDTree(own.xy).query(found.xy)
    points = map.points(found.points)
    old_inverse_depths = points.coordinates[:, 2] / points.in_camera(pose)[:, 2]
    new_inverse_depths = map.inverse_depths(own.points[nearest], keyframe)
    is_usable = (distances < 15) & (old_inverse_depths > 0) & (new_inverse_depths > 0)
    if is_usable.sum() < MIN_INLIERS / 2:
        return None
    return float(np.median(new_inverse_depths[is_usable] / old_inverse_depths[is_usable]))


def _steps(map: Map) -> list[Edge]:
    """A step carries the scale only as well as its points' depths are known."""
    edges = []
    for keyframe in range(1, len(map)):
        relative = map.relative(keyframe - 1, keyframe)
        if map.starts_piece[keyframe]:
            edges.append(Edge(keyframe - 1, keyframe, relative, 1.0, GAP_WEIGHT, GAP_WEIGHT))
            continue
        weight = min(np.sum(map.hosts[map.sound(map.seen_by(keyframe)).points] < keyframe) / 150, 1) ** 2 + GAP_WEIGHT
        parallax = np.linalg.norm(relative[:3, 3]) * map.usual_inverse_depths[keyframe]
        edges.append(Edge(keyframe - 1, keyframe, relative, 1.0, weight, weight * np.clip(parallax / 0.04, 0.1, 1) ** 2))
    return edges


def _misfit(edge: Edge, relative: np.ndarray, inverse_depth: float) -> tuple[float, float]:
    """The angle between the edge and a relative pose, and their distance over the scene's depth."""
    angle = Rotation.from_matrix(relative[:3, :3].T @ edge.first_from_second[:3, :3]).magnitude()
    return float(angle), float(np.linalg.norm(relative[:3, 3] - edge.first_from_second[:3, 3]) * inverse_depth)


def _is_within_drift(map: Map, edge: Edge) -> bool:
    """Two places can look the same. Odometry tells them apart, if it was unbroken between them."""
    first, last = sorted([edge.first, edge.second])
    if map.starts_piece[first + 1 : last + 1].any():
        return True
    angle, distance = _misfit(edge, map.relative(edge.first, edge.second), map.usual_inverse_depths[edge.first])
    return bool(angle < DRIFT_ROTATION @ [1, last - first] and distance < DRIFT_POSITION @ [1, last - first])


def _is_closed(edge: Edge, poses: np.ndarray, growth: np.ndarray, usual_inverse_depths: np.ndarray) -> bool:
    relative = np.linalg.inv(poses[edge.first]) @ poses[edge.second]
    relative[:3, 3] /= growth[edge.first]
    angle, distance = _misfit(edge, relative, usual_inverse_depths[edge.first])
    return angle < np.radians(3) and distance < 0.06
