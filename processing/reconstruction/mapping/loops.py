"""Loop closure: correcting the path so that each revisit agrees with the points that were mapped before."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ..solver.pose_graph import Edge, solve_pose_graph
from ..tracking.patches import is_corner
from .map import MIN_SHARED, Map
from .revisits import Sighting

LOOP_WEIGHT = 0.3  # beside a well-tracked step
GAP_WEIGHT = 1e-4  # of the model's guess across a gap
# Misfits are an angle in radians, and a distance over the scene's depth.
DRIFT, DRIFT_PER_STEP = np.array([0.09, 0.15]), np.array([0.005, 0.015])  # the most that odometry can be off
CLOSED = np.array([0.05, 0.06])
WITHIN_REACH = np.array([0.015, 0.015])  # of a bundle adjustment, without a pose graph before it


def close_loops(map: Map, sightings: list[Sighting]) -> bool:
    """Add the sightings that fit the odometry and each other to the map. Returns whether there were any."""
    loops = {sighting: _edge(map, sighting) for sighting in sightings}
    loops = {sighting: edge for sighting, edge in loops.items() if _is_within_drift(map, edge)}
    if any((_misfit(map, edge) > WITHIN_REACH).any() for edge in loops.values()):
        closed = [Edge(*pair, map.relative(*pair), 1.0, LOOP_WEIGHT, LOOP_WEIGHT) for pair in map.revisited]
        known = _steps(map) + closed
        solution = solve_pose_graph(map.world_from_camera, map.usual_inverse_depths, known + list(loops.values()))
        # A false loop contradicts the true ones, so it keeps a large residual once they are closed.
        loops = {sighting: edge for sighting, edge in loops.items() if (_misfit(map, edge, solution) < CLOSED).all()}
        map.move(*solve_pose_graph(map.world_from_camera, map.usual_inverse_depths, known + list(loops.values())))
    map.add([sighting.seen for sighting in loops])
    map.revisited += [(sighting.old, sighting.new) for sighting in loops]
    return bool(loops)


def _edge(map: Map, sighting: Sighting) -> Edge:
    scale = _scale(map, sighting)
    relative = np.linalg.inv(map.world_from_camera[sighting.old]) @ sighting.world_from_camera
    scale_weight = LOOP_WEIGHT / 3 if scale else GAP_WEIGHT
    return Edge(sighting.old, sighting.new, relative, scale or 1.0, LOOP_WEIGHT, scale_weight)


def _scale(map: Map, sighting: Sighting) -> float | None:
    """A loop's scale drift, from the depths of the old points and of the new keyframe's points near them."""
    keyframe, found, pose = sighting.new, sighting.seen, sighting.world_from_camera
    own = map.static(map.seen_by(keyframe))
    if not len(own):
        return None
    distances, nearest = KDTree(own.xy).query(found.xy)
    points = map.points(found.points)
    old_inverse_depths = points.coordinates[:, 2] / points.in_camera(pose)[:, 2]
    new_inverse_depths = map.inverse_depths(own.points[nearest], keyframe)
    is_usable = (distances < 15) & is_corner(own.edges[nearest]) & (old_inverse_depths > 0) & (new_inverse_depths > 0)
    if is_usable.sum() < MIN_SHARED:
        return None
    return float(np.median(new_inverse_depths[is_usable] / old_inverse_depths[is_usable]))


def _steps(map: Map) -> list[Edge]:
    """The odometry edges. Each constrains the scale only as well as its points' depths are known."""
    edges = []
    for keyframe in range(1, len(map)):
        relative = map.relative(keyframe - 1, keyframe)
        if map.starts_piece[keyframe]:
            edges.append(Edge(keyframe - 1, keyframe, relative, 1.0, GAP_WEIGHT, GAP_WEIGHT))
            continue
        seen = map.static(map.seen_by(keyframe))
        num_corners = np.sum(is_corner(seen.edges) & (map.hosts[seen.points] < keyframe))
        weight = min(num_corners / 150, 1) ** 2 + GAP_WEIGHT
        parallax = np.linalg.norm(relative[:3, 3]) * map.usual_inverse_depths[keyframe]
        scale_weight = weight * np.clip(parallax / 0.04, 0.1, 1) ** 2
        edges.append(Edge(keyframe - 1, keyframe, relative, 1.0, weight, scale_weight))
    return edges


def _misfit(map: Map, edge: Edge, solution: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
    """The residual between an edge and the map's poses, or those of a solved pose graph."""
    poses, growth = solution or (map.world_from_camera, np.ones(len(map)))
    relative = np.linalg.inv(poses[edge.first]) @ poses[edge.second]
    angle = Rotation.from_matrix(relative[:3, :3].T @ edge.first_from_second[:3, :3]).magnitude()
    distance = np.linalg.norm(relative[:3, 3] / growth[edge.first] - edge.first_from_second[:3, 3])
    return np.array([angle, distance * map.usual_inverse_depths[edge.first]])


def _is_within_drift(map: Map, edge: Edge) -> bool:
    """Two places can look the same. Odometry tells them apart, if it was unbroken between them."""
    first, last = sorted([edge.first, edge.second])
    is_broken = map.starts_piece[first + 1 : last + 1].any()
    return bool(is_broken or (_misfit(map, edge) < DRIFT + DRIFT_PER_STEP * (last - first)).all())
