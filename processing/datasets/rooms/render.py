"""A ray caster for boxes that turn about the vertical. Box 0 is the room, seen from inside."""

import math

import numba
import numpy as np

from .textures import SIDE

# A box is [centre xyz, half size xyz, yaw]. Each of its six faces has a material:
# [texture, texels a metre, turn, colour rgb, a 3x3 matrix from the texture to changes in that colour].

_compiled = numba.njit(cache=True, fastmath=True, nogil=True, error_model="numpy")


@_compiled
def _in_box_axes(box: np.ndarray, world_from_camera: np.ndarray) -> np.ndarray:
    """`box_from_camera`, `(3, 4)`."""
    cos, sin = math.cos(box[6]), math.sin(box[6])
    local = np.empty((3, 4), np.float32)
    for column in range(4):
        x, y, z = world_from_camera[0, column], world_from_camera[1, column], world_from_camera[2, column]
        if column == 3:
            x, y, z = x - box[0], y - box[1], z - box[2]
        local[0, column], local[1, column], local[2, column] = cos * x - sin * z, y, sin * x + cos * z
    return local


@_compiled
def _covered_pixels(
    box: np.ndarray, local: np.ndarray, focal: float, height: int, width: int
) -> tuple[int, int, int, int]:
    top, bottom, left, right, ahead = 1e9, -1e9, 1e9, -1e9, False
    for corner in range(8):
        x = y = z = 0.0
        for axis in range(3):
            offset = box[3 + axis] * (1 if corner >> axis & 1 else -1) - local[axis, 3]
            x, y, z = x + local[axis, 0] * offset, y + local[axis, 1] * offset, z + local[axis, 2] * offset
        ahead = ahead or z > 0
        if z < 0.01:  # an edge to a corner behind the camera can cross any part of the picture
            top, bottom, left, right = -1e9, 1e9, -1e9, 1e9
        else:
            top, bottom = min(top, y / z), max(bottom, y / z)
            left, right = min(left, x / z), max(right, x / z)
    if not ahead:
        return 0, 0, 0, 0
    return (
        int(min(max(top * focal + height / 2, 0), height)),
        int(min(max(bottom * focal + height / 2 + 1, 0), height)),
        int(min(max(left * focal + width / 2, 0), width)),
        int(min(max(right * focal + width / 2 + 1, 0), width)),
    )


@_compiled
def cast(
    boxes: np.ndarray, world_from_camera: np.ndarray, focal: float, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The depth at each pixel, and the box seen there."""
    depth = np.full((height, width), 1e9, np.float32)
    seen = np.zeros((height, width), np.int32)
    across = ((np.arange(width) + 0.5 - width / 2) / focal).astype(np.float32)
    tiny = np.float32(1e-12)
    for number in range(len(boxes)):
        box = boxes[number]
        local = _in_box_axes(box, world_from_camera)
        top, bottom, left, right = (
            (0, height, 0, width) if number == 0 else _covered_pixels(box, local, focal, height, width)
        )
        ox, oy, oz, hx, hy, hz = local[0, 3], local[1, 3], local[2, 3], box[3], box[4], box[5]
        ax, ay, az = local[0, 0], local[1, 0], local[2, 0]
        for row in range(top, bottom):
            down = np.float32((row + 0.5 - height / 2) / focal)
            bx = local[0, 1] * down + local[0, 2]
            by = local[1, 1] * down + local[1, 2]
            bz = local[2, 1] * down + local[2, 2]
            rays, depths, boxes_seen = across[left:right], depth[row, left:right], seen[row, left:right]
            for column in range(len(rays)):
                dx, dy, dz = ax * rays[column] + bx, ay * rays[column] + by, az * rays[column] + bz
                ix, iy, iz = dx / (dx * dx + tiny), dy / (dy * dy + tiny), dz / (dz * dz + tiny)
                # A ray that runs along a pair of faces never crosses them.
                ix = ix + (abs(dx) < 1e-5) * np.float32(1e9)
                iy = iy + (abs(dy) < 1e-5) * np.float32(1e9)
                iz = iz + (abs(dz) < 1e-5) * np.float32(1e9)
                near = max(-ox * ix - hx * abs(ix), -oy * iy - hy * abs(iy), -oz * iz - hz * abs(iz))
                far = min(-ox * ix + hx * abs(ix), -oy * iy + hy * abs(iy), -oz * iz + hz * abs(iz))
                distance = far if number == 0 else near
                hit = (near <= far) & (distance > 0) & (distance < depths[column])
                depths[column] = distance if hit else depths[column]
                boxes_seen[column] = number if hit else boxes_seen[column]
    return depth, seen


@_compiled
def _mirrored(position: int, side: int) -> int:
    position &= 2 * side - 1
    return position if position < side else 2 * side - 1 - position


@_compiled
def shade(
    boxes: np.ndarray,
    materials: np.ndarray,
    atlas: np.ndarray,
    light: np.ndarray,
    world_from_camera: np.ndarray,
    focal: float,
    depth: np.ndarray,
    seen: np.ndarray,
    exposure: float,
) -> np.ndarray:
    """RGB uint8. `light` is a lamp's position, its strength, the ambient light and the vignetting."""
    height, width = depth.shape
    image = np.empty((height, width, 3), np.uint8)
    locals_, lamps = np.empty((len(boxes), 3, 4), np.float32), np.empty((len(boxes), 3), np.float32)
    lamp_pose = np.zeros((3, 4))
    lamp_pose[:, 3] = light[:3]
    for number in range(len(boxes)):
        locals_[number] = _in_box_axes(boxes[number], world_from_camera)
        lamps[number] = _in_box_axes(boxes[number], lamp_pose)[:, 3]
    turns = np.cos(materials[:, :, 2]), np.sin(materials[:, :, 2])
    for row in range(height):
        down = (row + 0.5 - height / 2) / focal
        for column in range(width):
            right, n, z = (column + 0.5 - width / 2) / focal, seen[row, column], depth[row, column]
            px = locals_[n, 0, 3] + z * (locals_[n, 0, 0] * right + locals_[n, 0, 1] * down + locals_[n, 0, 2])
            py = locals_[n, 1, 3] + z * (locals_[n, 1, 0] * right + locals_[n, 1, 1] * down + locals_[n, 1, 2])
            pz = locals_[n, 2, 3] + z * (locals_[n, 2, 0] * right + locals_[n, 2, 1] * down + locals_[n, 2, 2])
            gx, gy, gz = abs(abs(px) - boxes[n, 3]), abs(abs(py) - boxes[n, 4]), abs(abs(pz) - boxes[n, 5])
            axis, along, u, v = (0, px, pz, py) if gx < min(gy, gz) else (1, py, px, pz) if gy < gz else (2, pz, px, py)
            face = 2 * axis + (along > 0)

            to_lamp = (lamps[n, 0] - px) ** 2 + (lamps[n, 1] - py) ** 2 + (lamps[n, 2] - pz) ** 2 + 0.5
            facing = max((lamps[n, axis] - along) * (1 if (along > 0) == (n > 0) else -1), 0)
            brightness = exposure * (light[4] + light[3] * facing / to_lamp) * (1 - light[5] * (right**2 + down**2))

            # The copy of the texture whose texels are about a pixel wide, so that distant surfaces do not shimmer.
            density, side, left = materials[n, face, 1], SIDE, 0
            footprint = density * z / focal * math.sqrt(z / (abs(along - locals_[n, axis, 3]) + 0.05))
            while footprint > 1.2 and side > 2:
                footprint, density, left, side = footprint / 2, density / 2, left + side, side // 2
            cos, sin = turns[0][n, face] * density, turns[1][n, face] * density
            x = cos * u - sin * v + side * (64.3 + 0.37 * n) - 0.5
            y = sin * u + cos * v + side * (64.6 + 0.21 * n) - 0.5
            x0, x1 = left + _mirrored(int(x), side), left + _mirrored(int(x) + 1, side)
            y0, y1 = _mirrored(int(y), side), _mirrored(int(y) + 1, side)
            fx, fy, t = x - int(x), y - int(y), int(materials[n, face, 0])
            red = green = blue = 1.0
            for channel in range(3):
                upper = atlas[t, y0, x0, channel] * (1 - fx) + atlas[t, y0, x1, channel] * fx
                lower = atlas[t, y1, x0, channel] * (1 - fx) + atlas[t, y1, x1, channel] * fx
                value = (upper * (1 - fy) + lower * fy) / 128 - 1
                red += materials[n, face, 6 + channel] * value
                green += materials[n, face, 9 + channel] * value
                blue += materials[n, face, 12 + channel] * value
            for channel, value in enumerate((red, green, blue)):
                level = 255 * brightness * materials[n, face, 3 + channel] * value
                image[row, column, channel] = min(max(level, 0), 255)
    return image
