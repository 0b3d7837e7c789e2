"""Coloured points as a PLY file, and with their cameras as a binary COLMAP model."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..geometry.trajectory import Trajectory
from ..geometry.transforms import inverse, to_quaternions

OPENCV_MODEL = 4  # COLMAP's id for fx, fy, cx, cy, k1, k2, p1, p2


@dataclass(frozen=True)
class Cloud:
    xyz: np.ndarray  # (points, 3)
    rgb: np.ndarray  # (points, 3), uint8
    errors: np.ndarray  # (points,), the mean reprojection error in pixels


@dataclass(frozen=True)
class Sightlines:
    """Where each point is seen, sorted by image."""

    images: np.ndarray
    points: np.ndarray
    xy: np.ndarray


def write_ply(path: Path, cloud: Cloud) -> None:
    properties = [f"property float {axis}" for axis in "xyz"]
    properties += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud.xyz)}", *properties, "end_header\n"]
    vertices = np.empty(len(cloud.xyz), [("xyz", "<f4", 3), ("rgb", "u1", 3)])
    vertices["xyz"], vertices["rgb"] = cloud.xyz, cloud.rgb
    path.write_bytes("\n".join(header).encode() + vertices.tobytes())


def write_binary_colmap(folder: Path, path: Trajectory, cloud: Cloud, seen: Sightlines) -> None:
    """The path needs `frame_names` and `frame_sizes_hw`. Images of one size share a camera. Ids count from 1."""
    assert path.frame_names is not None and path.frame_sizes_hw is not None
    sizes_hw, first_images, camera_rows = np.unique(path.frame_sizes_hw, axis=0, return_index=True, return_inverse=True)
    cameras = []
    for number, ((height, width), image) in enumerate(zip(sizes_hw, first_images, strict=True), 1):
        values = *path.intrinsics[image][[0, 1, 0, 1], [0, 1, 2, 2]], *path.distortion[image, :4]
        cameras.append(struct.pack("<iiQQ8d", number, OPENCV_MODEL, width, height, *values))

    camera_from_world = inverse(path.world_from_camera)
    poses = np.hstack([to_quaternions(camera_from_world)[:, [3, 0, 1, 2]], camera_from_world[:, :3, 3]])
    starts = np.searchsorted(seen.images, np.arange(len(path) + 1))
    keypoints = np.empty(len(seen.xy), [("xy", "<f8", 2), ("point", "<i8")])
    keypoints["xy"], keypoints["point"] = seen.xy, seen.points + 1
    images = []
    for image, name in enumerate(path.frame_names):
        own = keypoints[starts[image] : starts[image + 1]]
        head = struct.pack("<i7di", image + 1, *poses[image], camera_rows[image] + 1)
        images.append(head + os.fsencode(name) + b"\0" + struct.pack("<Q", len(own)) + own.tobytes())

    elements = np.column_stack([seen.images + 1, np.arange(len(seen.xy)) - starts[seen.images]]).astype("<i4")
    tracks = np.split(elements[np.argsort(seen.points, kind="stable")], np.bincount(seen.points).cumsum()[:-1])
    points = []
    for number, (xyz, rgb, error, track) in enumerate(zip(cloud.xyz, cloud.rgb, cloud.errors, tracks, strict=True), 1):
        points.append(struct.pack("<Q3d3BdQ", number, *xyz, *rgb, error, len(track)) + track.tobytes())
    folder.mkdir(parents=True)
    for name, records in (("cameras", cameras), ("images", images), ("points3D", points)):
        (folder / f"{name}.bin").write_bytes(struct.pack("<Q", len(records)) + b"".join(records))
