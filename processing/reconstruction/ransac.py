"""OpenCV's robust fits between two views. Each gives a matrix and its inliers, or None and no inliers."""

from collections.abc import Callable

import cv2
import numpy as np

Fitted = tuple[np.ndarray | None, np.ndarray]


def fit_homography(first_xy: np.ndarray, second_xy: np.ndarray, max_error: float, max_tries: int = 200) -> Fitted:
    return _fit(lambda: cv2.findHomography(first_xy, second_xy, cv2.USAC_FAST, max_error, maxIters=max_tries), first_xy)


def fit_fundamental(first_xy: np.ndarray, second_xy: np.ndarray, max_error: float) -> Fitted:
    return _fit(lambda: cv2.findFundamentalMat(first_xy, second_xy, cv2.USAC_FAST, max_error, 0.999, 1000), first_xy)


def fit_essential(first_xy: np.ndarray, second_xy: np.ndarray, max_error: float) -> Fitted:
    """For points on the plane z = 1."""
    settings = np.eye(3), cv2.USAC_DEFAULT, 0.99, max_error, 200
    return _fit(lambda: cv2.findEssentialMat(first_xy, second_xy, *settings), first_xy)


def _fit(find: Callable[[], tuple[np.ndarray | None, np.ndarray]], xy: np.ndarray) -> Fitted:
    nothing = None, np.zeros(len(xy), bool)
    try:
        matrix, mask = find()
    except cv2.error:  # it asserts on too few points, and on some that fit many matrices, such as points that stay put
        return nothing
    if matrix is None or matrix.shape != (3, 3) or not np.isfinite(matrix).all():
        return nothing
    return matrix, mask.ravel() > 0
