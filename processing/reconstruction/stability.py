"""How far a map's path can be trusted, judged without a true path."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from ..geometry.alignment import align
from .mapping.map import MAX_NOISE, Map
from .mapping.solving import adjust
from .solver.adjustment import Options
from .solver.lens import LensPrior

MAX_SHIFT = 0.12  # of a path's spread, for its poses to count as measured
LEAST_SPREAD = 0.1  # of the scene's depth. A camera that moves less has good rotations all the same


@dataclass(frozen=True)
class Stability:
    """For each group, in the map's unit: the uncertainty of its path, its RMS spread, and its scene's depth."""

    shifts: np.ndarray
    spreads: np.ndarray
    depths: np.ndarray

    @property
    def is_stable(self) -> np.ndarray:
        return self.shifts <= MAX_SHIFT * np.maximum(self.spreads, LEAST_SPREAD * self.depths)


def stability(map: Map) -> Stability:
    """How far the path moves when it and the lens are solved from the image's centre alone, or from its border.

    Small reprojection errors prove little, since a wrong lens is hidden by bending the path. But it bends the path
    differently for the two halves, and so do noise and a moving object. The shift is the larger of the two ATEs.
    """
    groups = map.groups()
    members = [groups == group for group in range(groups.max() + 1)]
    paths = [map.world_from_camera[rows] for rows in members]
    shifts = np.zeros(len(members))
    for is_kept in _halves(map):
        half = copy(map)
        half.seen, half.coordinates, half.noise = map.seen[is_kept], map.coordinates.copy(), map.noise.copy()
        adjust(half, Options(LensPrior.of(map.lens)), tolerance=2e-3)
        for group, (rows, path) in enumerate(zip(members, paths, strict=True)):
            offsets = align(path, half.world_from_camera[rows])[0][:, :3, 3] - path[:, :3, 3]
            shifts[group] = max(shifts[group], np.sqrt((offsets**2).sum(1).mean()))
    spreads = np.array([np.sqrt(path[:, :3, 3].var(0).sum()) for path in paths])
    return Stability(shifts, spreads, np.array([1 / np.median(map.usual_inverse_depths[rows]) for rows in members]))


def _halves(map: Map) -> list[np.ndarray]:
    """Which observations are of inner tracks and which of outer ones. Each half has as many of still points."""
    ids = map.seen.points
    is_still = map.noise[ids] < MAX_NOISE
    if map.turns_only or not is_still.any():
        return []
    radii = np.linalg.norm(map.seen.xy - map.lens.centre_xy, axis=1)
    mean_radii = (np.bincount(ids, radii) / np.bincount(ids).clip(1))[ids]
    is_inner = mean_radii < np.median(mean_radii[is_still])
    return [is_inner, ~is_inner]
