"""Matching pictures by SIFT descriptors, where they are too far apart for optical flow."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..ransac import fit_fundamental, fit_homography
from .pictures import Picture

NUM_FEATURES = 1500
RATIO = 0.85  # Lowe's test: the best match must be this much nearer than the second
MIN_MATCHES = 14
MAX_EPIPOLAR_ERROR = 2.5  # pixels; lenient, since the lens is not yet known


@dataclass(frozen=True)
class Features:
    xy: np.ndarray  # (features, 2)
    sift: np.ndarray  # (features, 128), uint8

    @property
    def descriptors(self) -> np.ndarray:
        """RootSIFT, of unit length."""
        return np.sqrt(self.sift / self.sift.sum(1, keepdims=True, dtype=np.float32).clip(1))


def detect(picture: Picture) -> Features:
    # The low threshold finds something on bare walls; elsewhere the strongest features win anyway.
    sift = cv2.SIFT.create(NUM_FEATURES, contrastThreshold=0.01, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(picture.equalised, None)
    xy = np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2)
    return Features(xy, _as_bytes(descriptors))


def describe(picture: Picture, xy: np.ndarray) -> Features:
    """Upright descriptors of one size at given places. That is several times faster than `detect`."""
    keypoints = [cv2.KeyPoint(x, y, 1.6, 0) for x, y in (xy / 2).tolist()]
    return Features(xy, _as_bytes(cv2.SIFT.create().compute(cv2.pyrDown(picture.grey), keypoints)[1]))


def _as_bytes(descriptors: np.ndarray | None) -> np.ndarray:
    return np.zeros((0, 128), np.uint8) if descriptors is None else descriptors.astype(np.uint8)


def match(first: Features, second: Features) -> np.ndarray:
    """Rows `(matches, 2)` of mutual nearest neighbours that fit one epipolar geometry; none if too few do."""
    none = np.zeros((0, 2), np.int64)
    if min(len(first.xy), len(second.xy)) < MIN_MATCHES:
        return none
    similarity = first.descriptors @ second.descriptors.T
    rows, columns = np.arange(len(similarity)), similarity.argmax(1)
    best = similarity[rows, columns]
    is_mutual = best >= similarity.max(0)[columns]
    similarity[rows, columns] = 0
    is_distinct = 1 - best < RATIO**2 * (1 - similarity.max(1))
    matches = np.column_stack([rows, columns])[is_mutual & is_distinct]
    matches = matches[fit_epipolar(first.xy[matches[:, 0]], second.xy[matches[:, 1]])]
    return matches if len(matches) >= MIN_MATCHES else none


def fit_epipolar(first_xy: np.ndarray, second_xy: np.ndarray) -> np.ndarray:
    """Which pairs of points fit the best fundamental matrix."""
    if len(first_xy) < MIN_MATCHES:
        return np.zeros(len(first_xy), bool)
    matrix, is_inlier = fit_fundamental(first_xy, second_xy, MAX_EPIPOLAR_ERROR)
    if matrix is None:  # one plane, or a camera that only turned
        _, is_inlier = fit_homography(first_xy, second_xy, MAX_EPIPOLAR_ERROR)
    return is_inlier
