"""ScanNet++'s iPhone captures: raw, and as CUT3R or the authors process them."""

from functools import partial
from pathlib import Path

import numpy as np

from ...files.text import read_json
from ...geometry.formats.colmap import read_colmap
from ...geometry.formats.reading import read_arrays
from ...geometry.transforms import inverse
from ...video.frame_folders import list_images
from ...video.opening import open_video
from ...video.sources import FrameSource
from ..record import PosedClip, posed_clip
from .common import Reader, depth_reader, first_existing, stored_frames

FPS = 60
METADATA = ("scene_metadata_all.npz", "new_scene_metadata.npz", "scene_metadata.npz")


def find(path: Path) -> Reader | None:
    if (path / "images").is_dir() and (metadata := first_existing(path, *METADATA)):
        return partial(read_processed, metadata)
    is_raw = first_existing(path / "iphone", "colmap", "pose_intrinsic_imu.json")
    return partial(read_raw, path / "iphone") if is_raw else None


def _number(name: str | Path) -> int:
    return int(Path(name).stem.rpartition("_")[2])


def read_processed(metadata: Path) -> PosedClip:
    folder, arrays = metadata.parent, read_arrays(metadata, ("images", "trajectories", "intrinsics"))
    stems = [Path(name).stem for name in arrays["images"].tolist()]
    kept = [row for row, stem in enumerate(stems) if stem.startswith("frame_")]
    kept.sort(key=lambda row: _number(stems[row]))
    files = [folder / "images" / f"{stems[row]}.jpg" for row in kept]  # the others are stills from another camera
    frames = stored_frames(files, folder, [_number(file) / FPS for file in files])
    depth = depth_reader(lambda index: folder / "depth" / f"{files[index].stem}.png", 1000)
    camera_from_world = inverse(arrays["trajectories"][kept])
    return posed_clip("scannetpp", frames, camera_from_world, arrays["intrinsics"][kept], True, depth=depth)


def read_raw(folder: Path) -> PosedClip:
    if (folder / "colmap").is_dir():
        model = read_colmap(folder / "colmap")
        names, poses, intrinsics = model.names, model.camera_from_world, model.intrinsics
        distortion = model.distortion
    else:
        records = read_json(folder / "pose_intrinsic_imu.json")
        names = list(records)
        poses = inverse(np.array([record["aligned_pose"] for record in records.values()], float))
        intrinsics = np.array([record["intrinsic"] for record in records.values()], float)
        distortion = np.zeros((len(names), 1))
    frames: FrameSource
    if (folder / "rgb").is_dir():
        files = list_images(folder / "rgb")
        numbers = np.array([_number(file) for file in files])
        frames = stored_frames(files, folder, numbers / FPS)
    else:
        frames = open_video(folder / "rgb.mkv")
        numbers = np.arange(len(frames))
    _, rows, indices = np.intersect1d([_number(name) for name in names], numbers, return_indices=True)
    depth = depth_reader(lambda index: folder / "depth" / f"frame_{numbers[index]:06d}.png", 1000)
    return posed_clip("scannetpp", frames, poses[rows], intrinsics[rows], True, indices, depth, distortion[rows])
