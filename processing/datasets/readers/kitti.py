"""KITTI odometry."""

from functools import partial
from pathlib import Path

import numpy as np

from ...files.tables import read_table, split_fields
from ...files.text import text_lines
from ...geometry.trajectory import Trajectory
from ...geometry.transforms import inverse
from ...video.frame_folders import list_images
from ..record import PosedClip, posed_clip
from .common import Reader, first_existing, stored_frames

FPS = 10
CAMERAS = {"image_2": 2, "image_0": 0, "image_l": 0, "image_3": 3, "image_1": 1}  # colour and left first


def find(path: Path) -> Reader | None:
    if not (path / "calib.txt").is_file():
        return None
    images, poses = first_existing(path, *CAMERAS), first_existing(path, "poses.txt", f"../../poses/{path.name}.txt")
    return partial(read, images, poses) if images and poses else None


def read(images: Path, poses: Path) -> PosedClip:
    folder, files = images.parent, list_images(images)
    rows = [fields[-12:] for line in text_lines(folder / "calib.txt") if len(fields := split_fields(line)) >= 12]
    projection = np.array(rows[CAMERAS[images.name]], float).reshape(3, 4)
    camera_from_world = inverse(Trajectory.load(poses).world_from_camera)
    camera_from_world[:, 0, 3] += projection[0, 3] / projection[0, 0]  # the poses are those of camera 0
    camera_from_world = _of_these_images(camera_from_world, files, poses)
    if (times_file := folder / "times.txt").is_file():
        times = _of_these_images(read_table(times_file)[:, 0], files, times_file)
    else:
        times = np.arange(len(files)) / FPS
    return posed_clip("kitti", stored_frames(files, folder, times), camera_from_world, projection[:, :3], True)


def _of_these_images(lines: np.ndarray, images: list[Path], file: Path) -> np.ndarray:
    """An excerpt may keep the whole sequence's file, in which line N is that of image N."""
    if len(lines) == len(images):
        return lines
    if not all(image.stem.isdigit() and int(image.stem) < len(lines) for image in images):
        raise ValueError(f"{file} has {len(lines)} lines for {len(images)} images; give one for each.")
    return lines[[int(image.stem) for image in images]]
