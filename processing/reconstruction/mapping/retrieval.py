"""Revisits that are found by image retrieval, however far the path has drifted, and across gaps in tracking."""

import numpy as np

from ..tracking.flow import Guess
from ..tracking.matching import Features, describe, detect, match
from ..tracking.pictures import Picture
from .revisits import Revisits, Sighting, in_parallel

STRIDE = 3  # neighbouring keyframes look alike, so only some are described
NUM_WORDS = 32
NUM_CANDIDATES = 2
# Across a gap, odometry cannot tell two places that look the same apart, so more must agree.
MIN_CORNERS_ACROSS_GAP, MIN_SHARE_ACROSS_GAP = 20, 0.3


def lookalikes(revisits: Revisits) -> list[Sighting]:
    map = revisits.map
    pieces, is_end = map.starts_piece.cumsum(), map.starts_piece | np.append(map.starts_piece[1:], True)
    has_points = np.array([len(points) >= MIN_CORNERS_ACROSS_GAP for points in revisits.points])
    keyframes = np.flatnonzero(is_end | (np.arange(len(map)) % STRIDE == 0))
    described = in_parallel(lambda row: describe(Picture.unpack(map.pictures[row]), map.corners[row]), keyframes)
    features, summaries = dict(zip(keyframes.tolist(), described, strict=True)), _summaries(described)

    def verify(old: int, new: int, old_features: Features, new_features: Features) -> Sighting | None:
        if not has_points[old] or not len(matches := match(old_features, new_features)):
            return None
        matched_xy = old_features.xy[matches[:, 0]], new_features.xy[matches[:, 1]]
        guess = Guess.from_matches(revisits.points[old].xy, *matched_xy)
        sighting = None if guess is None else revisits.search(old, new, guess)
        if sighting is None or pieces[old] == pieces[new]:
            return sighting
        is_sure = sighting.num_corners >= MIN_CORNERS_ACROSS_GAP and sighting.share >= MIN_SHARE_ACROSS_GAP
        return sighting if is_sure else None

    def most_alike(row: int, is_allowed: np.ndarray) -> list[int]:
        likeness = np.where(is_allowed & has_points[keyframes], summaries @ summaries[row], 0)
        return [int(keyframes[other]) for other in np.argsort(-likeness)[:NUM_CANDIDATES] if likeness[other] > 0]

    def along_the_way(row: int) -> Sighting | None:
        new = int(keyframes[row])
        is_old = (keyframes < map.oldest_neighbour(new) - STRIDE) | (pieces[keyframes] < pieces[new])
        sightings = (verify(old, new, features[old], features[new]) for old in most_alike(row, is_old))
        return next(filter(None, sightings), None)

    def across_gap(row: int) -> Sighting | None:
        """The camera may have moved far, so this uses features that are found at any size and angle."""
        end = int(keyframes[row])
        just_before = list(range(end - 1, max(end - 3, -1), -1)) if map.starts_piece[end] else []
        candidates = dict.fromkeys(just_before + most_alike(row, pieces[keyframes] != pieces[end]))
        if not (others := [other for other in candidates if has_points[other] or has_points[end]]):
            return None
        own = detect(revisits.picture(end))
        for other in others:
            theirs = detect(revisits.picture(other))
            if sighting := verify(other, end, theirs, own) or verify(end, other, own, theirs):
                return sighting
        return None

    found = in_parallel(along_the_way, range(len(keyframes)))
    found += in_parallel(across_gap, np.flatnonzero(is_end[keyframes]).tolist())
    return [sighting for sighting in found if sighting]


def _summaries(features: list[Features]) -> np.ndarray:
    """One vector for each picture, by VLAD (Jégou et al., 2010) over the video's own vocabulary."""
    sample = np.concatenate([one.descriptors[::4] for one in features[:: max(len(features) // 50, 1)]])
    if len(sample) < NUM_WORDS:
        return np.zeros((len(features), 1))
    words = sample[np.linspace(0, len(sample) - 1, NUM_WORDS).astype(int)]
    for _ in range(5):  # k-means
        members = _members(sample, words)
        words = (members.T @ sample + words) / (members.sum(0)[:, None] + 1)
    return np.array([_vlad(one.descriptors, words) for one in features])


def _vlad(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    members = _members(descriptors, words)
    residuals = members.T @ descriptors - members.sum(0)[:, None] * words
    return (residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-6)).ravel()


def _members(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    """One-hot rows for the nearest word."""
    return np.eye(NUM_WORDS, dtype=np.float32)[(descriptors @ words.T - (words**2).sum(1) / 2).argmax(1)]
