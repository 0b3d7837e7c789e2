"""Two robust summaries of a set of tracks."""

import numpy as np


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def spread_area(xy: np.ndarray) -> float:
    """The area of a rectangle, filled evenly, that spreads as these points do."""
    return 12 * float(np.sqrt(max(np.linalg.det(np.cov(xy.T)), 0)))
