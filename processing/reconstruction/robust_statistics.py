"""Two robust summaries of a set of tracks."""

import numpy as np


def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float = 0.5) -> float:
    """By default the median."""
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def spread_area(xy: np.ndarray) -> float:
    """The area of a rectangle, filled evenly, that spreads as these points do."""
    return 12 * float(np.sqrt(max(np.linalg.det(np.cov(xy.T)), 0)))
