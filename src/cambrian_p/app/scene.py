"""What the 3-D view draws. Axes are OpenCV's."""

from typing import Any

import numpy as np

from ..processing.geometry.trajectory import Trajectory
from ..processing.reconstruction.reconstruction import Reconstruction
from ..processing.reconstruction.scenes import coloured_points
from ..processing.video.sampling import uniform_indices

MAX_POSES, MAX_POINTS = 2000, 8000  # of a shot
FARTHEST_POINTS = 2.5  # times the usual distance from the cameras; further ones would shrink all else to a dot


def describe_scene(found: Reconstruction) -> dict[str, Any]:
    """Shots share no world, so each has its own poses and points."""
    path, shots = found.trajectory(), []
    for number, shot in enumerate(found.shots):
        own = path[path.segments == number]
        xyz, rgb = coloured_points(found, shot)
        distances = np.linalg.norm(xyz - own.positions.mean(0), axis=1)
        near = np.flatnonzero(distances <= FARTHEST_POINTS * np.median(distances if len(xyz) else [0]))
        near = near[:: len(near) // MAX_POINTS + 1]
        points = {"points": xyz[near].round(4).tolist(), "colours": [f"#{bytes(one).hex()}" for one in rgb[near]]}
        shots.append(_poses(own[uniform_indices(len(own), MAX_POSES)]) | points)
    return {"shots": shots, "is_metric": path.is_metric, "measured": int(path.is_measured.sum()), "poses": len(path)}


def _poses(path: Trajectory) -> dict[str, Any]:
    """`half_view` is the tangent of half the field of view, across and down; a usual lens's where it is unknown."""
    assert path.size_hw is not None
    size_xy = np.array(path.size_hw[::-1])
    focal_xy = np.nan_to_num(path.intrinsics[0].diagonal()[:2], nan=size_xy.max())
    return {
        "world_from_camera": path.world_from_camera[:, :3].round(5).tolist(),
        "frame_indices": path.frame_indices.tolist(),
        "timestamps": path.timestamps.tolist(),
        "is_measured": path.is_measured.tolist(),
        "half_view": (size_xy / 2 / focal_xy).tolist(),
    }
