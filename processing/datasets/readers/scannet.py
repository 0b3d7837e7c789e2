"""ScanNet: the raw export of a `.sens` file, and CUT3R's processed form."""

from functools import partial
from pathlib import Path

import numpy as np

from ...geometry.formats.reading import read_arrays
from ...geometry.transforms import inverse
from ...video.frame_folders import list_images
from ..record import PosedClip, posed_clip
from .common import Reader, depth_reader, read_matrix, stored_frames

FPS = 30


def find(path: Path) -> Reader | None:
    found = (path / "color").is_dir() and ((path / "pose").is_dir() or (path / "cam").is_dir())
    return partial(read, path) if found else None


def read(folder: Path) -> PosedClip:
    files = list_images(folder / "color")
    frames = stored_frames(files, folder, [int(file.stem) / FPS for file in files])
    if (folder / "cam").is_dir():
        cameras = [read_arrays(folder / "cam" / f"{file.stem}.npz") for file in files]
        poses, intrinsics = (np.array([camera[key] for camera in cameras], float) for key in ("pose", "intrinsics"))
    else:
        poses = np.array([read_matrix(folder / "pose" / f"{file.stem}.txt") for file in files])
        intrinsics = read_matrix(folder / "intrinsic" / "intrinsic_color.txt", 3)
    depth = depth_reader(lambda index: folder / "depth" / f"{files[index].stem}.png", 1000)
    return posed_clip("scannet", frames, inverse(poses), intrinsics, True, depth=depth)
