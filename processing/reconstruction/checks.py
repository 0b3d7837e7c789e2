"""How far a map's path can be trusted, judged without a true path."""

from copy import deepcopy

import numpy as np

from ..alignment import align
from .mapping.map import Map
from .mapping.solving import adjust
from .solver.adjustment import Options
from .solver.lens import LensPrior


def disagreements(map: Map) -> np.ndarray:
    """For each group, how far its path moves if the picture's middle or its rim alone decides it, lens included.

    Small reprojection errors prove little, since a wrong lens is hidden by bending the path. But it bends the path
    differently for the two halves, and so do noise and a moving object. The figure is the larger of the two ATEs, over
    the path's spread.
    """
    radii = np.linalg.norm(map.seen.xy - map.lens.centre_xy, axis=1)
    mean_radii = (np.bincount(map.seen.points, radii) / np.bincount(map.seen.points).clip(1))[map.seen.points]
    is_inner = mean_radii < np.median(mean_radii)
    groups = map.groups()
    found = np.zeros(groups.max() + 1)
    for is_kept in (is_inner, ~is_inner):
        half = deepcopy(map)
        half.seen = map.seen[is_kept]
        adjust(half, Options(LensPrior.of(map.lens)))
        for group in range(len(found)):
            whole, other = map.world_from_camera[groups == group], half.world_from_camera[groups == group]
            offsets = align(whole, other)[0][:, :3, 3] - whole[:, :3, 3]
            error = np.sqrt((offsets**2).sum(1).mean() / (whole[:, :3, 3].var(0).sum() + 1e-30))
            found[group] = max(found[group], error)
    return found
