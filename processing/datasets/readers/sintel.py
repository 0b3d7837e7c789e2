"""MPI Sintel: `training/final/<sequence>`, or one folder with both the images and the `.cam` files."""

from functools import partial
from pathlib import Path

import numpy as np

from ...geometry.transforms import homogeneous
from ...video.frame_folders import list_images
from ..record import PosedClip, posed_clip
from .common import Reader, depth_reader, stored_frames

FPS = 24


def find(path: Path) -> Reader | None:
    root = path.parent.parent
    if path.parent.name in ("final", "clean", "camdata_left") and (root / "camdata_left" / path.name).is_dir():
        images = root / "final" / path.name if path.parent.name == "camdata_left" else path
        return partial(read, images, root / "camdata_left" / path.name, root / "depth" / path.name)
    return partial(read, path, path, path) if path.is_dir() and any(path.glob("*.cam")) else None


def is_duplicate(folder: Path) -> bool:
    """Whether a search for sequences would find these again under `final`."""
    return folder.name in ("clean", "camdata_left") and (folder.parent / "final").is_dir()


def read(images: Path, cameras: Path, depths: Path) -> PosedClip:
    files = list_images(images)
    frames = stored_frames(files, images, np.arange(len(files)) / FPS)
    values = np.array([_read_camera(cameras / f"{file.stem}.cam") for file in files])
    depth = depth_reader(lambda index: depths / f"{files[index].stem}.dpt")
    return posed_clip("sintel", frames, homogeneous(values[:, 9:]), values[:, :9].reshape(-1, 3, 3), False, depth=depth)


def _read_camera(file: Path) -> np.ndarray:
    data = file.read_bytes()
    if len(data) != 172 or not data.startswith(b"PIEH"):
        raise ValueError(f"{file} is not a Sintel camera file; copy it again.")
    return np.frombuffer(data, "<f8", offset=4)
