"""Layouts that are little more than images and a pose for each: TartanAir, 7-Scenes or 3DMatch, and DeepVideoMVS."""

from functools import partial
from pathlib import Path

import numpy as np

from ...files.tables import read_table
from ...geometry.transforms import from_quaternions, homogeneous, inverse, pinhole
from ...video.frame_folders import list_images
from ..record import PosedClip, posed_clip
from .common import Reader, depth_reader, first_existing, read_matrix, stored_frames


def find_tartanair(path: Path) -> Reader | None:
    sides = (side for side in ("left", "lcam_front") if (path / f"pose_{side}.txt").is_file())
    return next((partial(read_tartanair, path, side) for side in sides), None)


def read_tartanair(folder: Path, side: str) -> PosedClip:
    files, table = list_images(folder / f"image_{side}"), read_table(folder / f"pose_{side}.txt")
    frames = stored_frames(files, folder, np.arange(len(files)) / 10)
    # Its cameras' axes are forward, right, down.
    world_from_camera = from_quaternions(table[:, 3:], table[:, :3])[:, :, [1, 2, 0, 3]]
    height, width = frames.size_hw
    depth = depth_reader(lambda index: folder / f"depth_{side}" / f"{files[index].stem}_depth.npy")
    intrinsics = pinhole(width / 2, width / 2, width / 2, height / 2)
    return posed_clip("tartanair", frames, inverse(world_from_camera), intrinsics, True, depth=depth)


def find_3dmatch(path: Path) -> Reader | None:
    sequences = list(path.glob("seq-*/")) if path.is_dir() else []
    folder = sequences[0] if len(sequences) == 1 else path
    return partial(read_3dmatch, folder) if folder.is_dir() and any(folder.glob("frame-*.pose.txt")) else None


def read_3dmatch(folder: Path) -> PosedClip:
    files = [file for file in list_images(folder) if file.stem.endswith(".color")]
    stems = [file.name.partition(".")[0] for file in files]
    frames = stored_frames(files, folder, [int(stem.removeprefix("frame-")) / 30 for stem in stems])
    poses = np.array([read_matrix(folder / f"{stem}.pose.txt") for stem in stems])
    camera = first_existing(folder, "camera-intrinsics.color.txt", "camera-intrinsics.txt", "../camera-intrinsics.txt")
    depth = depth_reader(lambda index: folder / f"{stems[index]}.depth.png", 1000)
    return posed_clip("3dmatch", frames, inverse(poses), read_matrix(camera, 3) if camera else None, True, depth=depth)


def find_deepvideomvs(path: Path) -> Reader | None:
    found = all((path / name).exists() for name in ("images", "depth", "poses.txt", "K.txt"))
    return partial(read_deepvideomvs, path) if found else None


def read_deepvideomvs(folder: Path) -> PosedClip:
    files, poses = list_images(folder / "images"), homogeneous(read_table(folder / "poses.txt"))
    depth = depth_reader(lambda index: folder / "depth" / f"{files[index].stem}.png", 1000)
    intrinsics = read_matrix(folder / "K.txt", 3)
    return posed_clip("deepvideomvs", stored_frames(files, folder), inverse(poses), intrinsics, True, depth=depth)
