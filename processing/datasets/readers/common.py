"""What several readers need: frames, matrices and depth maps from their files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from ...extras import require_extra
from ...files.tables import read_table
from ...video.sources import FrameSource, ImageSequence
from ..record import PosedClip

Reader = Callable[[], PosedClip]


def stored_frames(
    files: Sequence[Path], folder: Path, timestamps: Sequence[float] | np.ndarray | None = None
) -> ImageSequence:
    return ImageSequence(list(files), str(folder), timestamps, use_exif=False)


def first_existing(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).exists()), None)


def read_matrix(path: Path, side: int = 4) -> np.ndarray:
    """The top left `side` x `side` of a matrix in a text file."""
    table = read_table(path)
    if table.size not in (9, 16) or table.size < side**2:
        raise ValueError(f"{path} holds {table.size} numbers; it should hold a {side}x{side} matrix.")
    return table.reshape(int(table.size**0.5), -1)[:side, :side]


def resized_intrinsics(intrinsics: np.ndarray, size_hw: tuple[int, int], frames: FrameSource) -> np.ndarray:
    """For frames that were shrunk or enlarged after cameras of `size_hw` were found."""
    (height, width), (new_height, new_width) = size_hw, frames.size_hw
    if (height - width) * (new_height - new_width) < 0:
        raise ValueError(
            f"{frames.name} is {new_width} wide and {new_height} high when upright, but its cameras are {width} by "
            f"{height}; give the frames that the poses were found on."
        )
    return intrinsics * np.array([[new_width / width], [new_height / height], [1]])


def depth_reader(file_of: Callable[[int], Path | None], per_unit: float = 1.0) -> Callable[[int], np.ndarray | None]:
    def read(index: int) -> np.ndarray | None:
        file = file_of(index)
        if file is None or not file.is_file():
            return None
        return np.nan_to_num(_read_depth(file).astype(np.float32) / per_unit, posinf=0).clip(min=0)

    return read


def _read_depth(file: Path) -> np.ndarray:
    if file.suffix == ".npy":
        return np.load(file, allow_pickle=False)
    if file.suffix == ".dpt":
        width, height = np.fromfile(file, "<i4", count=2, offset=4)
        return np.fromfile(file, "<f4", offset=12).reshape(height, width)
    if file.suffix == ".exr":
        return read_exr(str(file))
    with Image.open(file) as image:
        stored = np.asarray(image)
    return np.where(stored == 65535, 0, stored)  # 7-Scenes' mark for missing


def read_exr(file: str | BinaryIO) -> np.ndarray:
    require_extra("exr", "OpenEXR", "Reading EXR depth maps")
    import OpenEXR

    with OpenEXR.File(file, separate_channels=True) as image:
        return next(iter(image.channels().values())).pixels.astype(np.float32)
