"""Where points appear in cameras, how far that is from where they were seen, and the derivatives."""

from dataclasses import dataclass

import numpy as np

from ..compiled import compiled
from .lens import NUM_PARAMETERS, Lens

# The columns of a Jacobian: the camera's turn and shift in its own axes, the point's coordinates, and the lens.
POSE, POINT, LENS = 0, 6, 9
NUM_COLUMNS = LENS + NUM_PARAMETERS
BEHIND = 1000.0  # the error, in pixels, of a point that the camera cannot see


@dataclass(frozen=True)
class Points:
    """Each point is `(x / z, y / z, 1 / z)` in the axes of its host camera. That form also holds one at infinity."""

    coordinates: np.ndarray  # (points, 3)
    hosts: np.ndarray  # (points,), rows of `world_from_host`
    world_from_host: np.ndarray  # (hosts, 4, 4)

    def in_camera(self, world_from_camera: np.ndarray) -> np.ndarray:
        """The points' positions in one camera, or each in its own, times their inverse depths in the hosts."""
        host = self.world_from_host[self.hosts]
        rays = np.column_stack([self.coordinates[:, :2], np.ones(len(host))])
        baseline = host[:, :3, 3] - world_from_camera[..., :3, 3]
        in_world = np.einsum("pij,pj->pi", host[:, :3, :3], rays) + self.coordinates[:, 2:] * baseline
        return np.einsum("...ji,...j->...i", world_from_camera[..., :3, :3], in_world)


@dataclass(frozen=True)
class Observations:
    cameras: np.ndarray  # (observations,)
    points: np.ndarray  # (observations,)
    xy: np.ndarray  # (observations, 2)
    velocity: np.ndarray  # (observations, 2), in pixels a frame
    edges: np.ndarray  # (observations, 2): the direction in which an error counts less; see `Templates.edges`

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, rows: np.ndarray | slice) -> "Observations":
        if isinstance(rows, slice):
            return Observations(*(array[rows] for array in vars(self).values()))
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Observations(*(array.take(rows, axis=0) for array in vars(self).values()))  # faster than indexing

    @staticmethod
    def concatenate(parts: list["Observations"]) -> "Observations":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Observations(*map(np.concatenate, columns))


def errors(world_from_camera: np.ndarray, points: Points, lens: Lens, seen: Observations) -> np.ndarray:
    """Predicted minus observed pixels, `(observations, 2)`."""
    return _run(world_from_camera, points, lens, seen, np.empty((0, 2, NUM_COLUMNS)))


def linearize(
    world_from_camera: np.ndarray, points: Points, lens: Lens, seen: Observations
) -> tuple[np.ndarray, np.ndarray]:
    """`errors`, and their Jacobians `(observations, 2, NUM_COLUMNS)`."""
    jacobians = np.zeros((len(seen), 2, NUM_COLUMNS))
    return _run(world_from_camera, points, lens, seen, jacobians), jacobians


def project(world_from_camera: np.ndarray, points: Points, lens: Lens) -> np.ndarray:
    """The pixels of all points in one camera, without the rolling shutter. Those behind it get NaN."""
    count = len(points.hosts)
    at_origin = Observations(np.zeros(count, int), np.arange(count), *np.zeros((3, count, 2)))
    xy = errors(world_from_camera[None], points, lens, at_origin)
    return np.where((xy == BEHIND).all(1, keepdims=True), np.nan, xy)


def _run(poses: np.ndarray, points: Points, lens: Lens, seen: Observations, jacobians: np.ndarray) -> np.ndarray:
    # One type and layout for each argument, or Numba would compile the function again.
    indices = [np.ascontiguousarray(array, np.int64) for array in (seen.cameras, seen.points, points.hosts)]
    pixels = [np.ascontiguousarray(array, np.float32) for array in (seen.xy, seen.velocity, seen.edges)]
    geometry = [np.ascontiguousarray(array, float) for array in (poses, points.world_from_host, points.coordinates)]
    camera = np.concatenate([lens.focal_xy, lens.centre_xy, lens.distortion, lens.readout_xy, lens.size_hw])
    found = np.full((len(seen), 2), BEHIND)
    arguments: list[np.ndarray] = [*indices, *pixels, *geometry, camera, found, jacobians]
    _project(*arguments)
    return found


@compiled
def _project(
    cameras: np.ndarray,
    points: np.ndarray,
    hosts: np.ndarray,
    xy: np.ndarray,
    velocity: np.ndarray,
    edges: np.ndarray,
    poses: np.ndarray,
    host_poses: np.ndarray,
    coordinates: np.ndarray,
    lens: np.ndarray,
    found: np.ndarray,
    jacobians: np.ndarray,
) -> None:
    fx, fy, cx, cy, k1, k2, p1, p2, k3, readout_x, readout_y, height, width = lens
    relative = np.empty((3, 4))  # camera_from_host
    for n in range(len(cameras)):
        camera, point, host = cameras[n], points[n], hosts[points[n]]
        for i in range(3):
            for j in range(4):
                total = 0.0
                for k in range(3):
                    total += poses[camera, k, i] * (host_poses[host, k, j] - (j == 3) * poses[camera, k, 3])
                relative[i, j] = total
        a, b, inverse_depth = coordinates[point, 0], coordinates[point, 1], coordinates[point, 2]
        x = relative[0, 0] * a + relative[0, 1] * b + relative[0, 2] + relative[0, 3] * inverse_depth
        y = relative[1, 0] * a + relative[1, 1] * b + relative[1, 2] + relative[1, 3] * inverse_depth
        z = relative[2, 0] * a + relative[2, 1] * b + relative[2, 2] + relative[2, 3] * inverse_depth
        if z <= 0.1 * (abs(x) + abs(y)):
            continue
        u, v = x / z, y / z
        r2 = u * u + v * v
        radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
        bent_u = u * radial + 2 * p1 * u * v + p2 * (r2 + 2 * u * u)
        bent_v = v * radial + 2 * p2 * u * v + p1 * (r2 + 2 * v * v)
        # A rolling shutter sees each pixel a little before or after the frame's time, and the track has moved by then.
        across, down = xy[n, 0] / width - 0.5, xy[n, 1] / height - 0.5
        delay = readout_x * across + readout_y * down
        error_x = fx * bent_u + cx + delay * velocity[n, 0] - xy[n, 0]
        error_y = fy * bent_v + cy + delay * velocity[n, 1] - xy[n, 1]
        edge_x, edge_y = edges[n, 0], edges[n, 1]
        along = edge_x * error_x + edge_y * error_y
        found[n, 0], found[n, 1] = error_x - edge_x * along, error_y - edge_y * along
        if not len(jacobians):
            continue

        slope = 2 * (k1 + r2 * (2 * k2 + 3 * r2 * k3))
        mixed = slope * u * v + 2 * p1 * u + 2 * p2 * v
        for axis in range(2):
            if axis == 0:
                focal, flat, bent, by_u, by_v = fx, u, bent_u, radial + slope * u * u + 2 * p1 * v + 6 * p2 * u, mixed
            else:
                focal, flat, bent, by_u, by_v = fy, v, bent_v, mixed, radial + slope * v * v + 2 * p2 * u + 6 * p1 * v
            by_x, by_y = focal * by_u / z, focal * by_v / z
            by_z = -(by_x * u + by_y * v)
            jacobians[n, axis, POSE] = by_y * z - by_z * y
            jacobians[n, axis, POSE + 1] = by_z * x - by_x * z
            jacobians[n, axis, POSE + 2] = by_x * y - by_y * x
            jacobians[n, axis, POSE + 3] = -inverse_depth * by_x
            jacobians[n, axis, POSE + 4] = -inverse_depth * by_y
            jacobians[n, axis, POSE + 5] = -inverse_depth * by_z
            for i in range(3):
                j = i + (i == 2)
                jacobians[n, axis, POINT + i] = by_x * relative[0, j] + by_y * relative[1, j] + by_z * relative[2, j]
            jacobians[n, axis, LENS] = focal * bent
            jacobians[n, axis, LENS + 1 + axis] = max(height, width)
            jacobians[n, axis, LENS + 3] = focal * flat * r2 * (1 + 2 * k1 * r2)
            jacobians[n, axis, LENS + 4] = focal * flat * r2 * r2
            jacobians[n, axis, LENS + 5] = focal * flat * r2 * r2 * r2
            jacobians[n, axis, LENS + 6] = across * velocity[n, axis]
            jacobians[n, axis, LENS + 7] = down * velocity[n, axis]
        for i in range(NUM_COLUMNS):
            along = edge_x * jacobians[n, 0, i] + edge_y * jacobians[n, 1, i]
            jacobians[n, 0, i] -= edge_x * along
            jacobians[n, 1, i] -= edge_y * along
