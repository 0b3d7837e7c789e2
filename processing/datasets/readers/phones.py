"""The exports of two iPhone apps, Record3D and Stray Scanner. Both record ARKit's poses, in metres."""

import json
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from ...files.tables import read_cells
from ...files.text import read_json
from ...geometry.transforms import OPENCV_FROM_OPENGL, from_quaternions, inverse, is_finite, pinhole
from ...video.frame_folders import list_images
from ...video.opening import open_video
from ...video.sources import FrameLoader, FrameSource
from ..record import PosedClip, posed_clip
from .common import Reader, depth_reader, first_existing, read_matrix, resized_intrinsics, stored_frames


def find_record3d(path: Path) -> Reader | None:
    if path.suffix.lower() == ".r3d" and path.is_file():
        return partial(read_record3d_archive, path)
    metadata, images = first_existing(path, "metadata", "metadata.json"), first_existing(path, "rgbd", "rgb")
    if metadata and images and metadata.is_file() and b'"poses"' in metadata.read_bytes():
        return partial(read_record3d, metadata, images)
    return None


def read_record3d(metadata_file: Path, images: Path) -> PosedClip:
    """An unpacked `.r3d`, whose depth maps are in Apple's own compression and are not read, or an EXR + JPG export."""
    metadata, folder = read_json(metadata_file), metadata_file.parent
    files = [file for file in list_images(images) if file.stem.isdigit()]
    numbers = _frame_numbers([file.stem for file in files], metadata, folder)
    frames = stored_frames(files, folder, _times(metadata)[numbers])
    depth = depth_reader(lambda index: folder / "depth" / f"{files[index].stem}.exr")
    return posed_clip("record3d", frames, *_cameras(metadata, numbers, frames), True, depth=depth)


def read_record3d_archive(path: Path) -> PosedClip:
    try:
        with zipfile.ZipFile(path) as archive:
            metadata, names = json.loads(archive.read("metadata")), map(PurePosixPath, archive.namelist())
    except (zipfile.BadZipFile, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged ({error}); export it again.") from error
    images = sorted((name for name in names if name.match("rgbd/[0-9]*.jpg")), key=lambda name: int(name.stem))
    numbers = _frame_numbers([name.stem for name in images], metadata, path)
    frames = ZippedFrames(path, list(map(str, images)), _times(metadata)[numbers])
    return posed_clip("record3d", frames, *_cameras(metadata, numbers, frames), True)


class ZippedFrames(FrameSource):
    def __init__(self, path: Path, members: list[str], timestamps: np.ndarray) -> None:
        self.name, self.members, self.timestamps = str(path), members, timestamps

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        try:
            with zipfile.ZipFile(self.name) as archive:
                for index in indices:
                    yield partial(_decode, archive.read(self.members[index]))
        except zipfile.BadZipFile as error:
            raise ValueError(f"{self.name} is damaged ({error}); export it again.") from error


def _decode(jpeg: bytes) -> np.ndarray:
    return np.array(Image.open(BytesIO(jpeg)).convert("RGB"))


def _frame_numbers(stems: list[str], metadata: dict[str, Any], capture: Path) -> np.ndarray:
    """Picture N has pose N, so a capture from which pictures were removed still reads."""
    numbers, count = np.array(stems).astype(int), len(metadata["poses"])
    if not len(numbers) or numbers.max() >= count:
        raise ValueError(f"{capture} has {len(numbers)} pictures for its {count} poses; export it again.")
    return numbers


def _times(metadata: dict[str, Any]) -> np.ndarray:
    count, recorded = len(metadata["poses"]), metadata.get("frameTimestamps", [])
    return np.array(recorded, float) if len(recorded) == count else np.arange(count) / metadata["fps"]


def _cameras(metadata: dict[str, Any], numbers: np.ndarray, frames: FrameSource) -> tuple[np.ndarray, np.ndarray]:
    """`camera_from_world` and the intrinsics of these frames."""
    poses = np.array(metadata["poses"], float)[numbers]
    world_from_camera = from_quaternions(poses[:, :4], poses[:, 4:]) @ OPENCV_FROM_OPENGL
    intrinsics = np.array(metadata["K"], float).reshape(3, 3).T  # stored by columns
    if len(each := metadata.get("perFrameIntrinsicCoeffs", [])) == len(metadata["poses"]):  # focusing changes them
        intrinsics = pinhole(*np.array(each, float)[numbers].T)
    return inverse(world_from_camera), resized_intrinsics(intrinsics, (metadata["h"], metadata["w"]), frames)


def find_stray_scanner(path: Path) -> Reader | None:
    folder = path.parent if path.name == "rgb.mp4" else path
    is_whole = (folder / "rgb.mp4").is_file() and (folder / "odometry.csv").is_file()
    return partial(read_stray_scanner, folder) if is_whole else None


def read_stray_scanner(folder: Path) -> PosedClip:
    """Its poses have OpenCV's axes already. The first versions wrote only x to qw, with no header."""
    frames, table = open_video(folder / "rgb.mp4"), read_cells(folder / "odometry.csv")
    first = 0 if table.width == 7 else 2  # after the time and the frame's number
    numbers = table.numbers(list(range(first, min(table.width, first + 11))))
    hidden = len(numbers) - len(frames)  # the video tells players to skip its first frame
    if hidden not in (0, frames.frames_hidden_before):
        raise ValueError(f"{folder} has {len(numbers)} poses for {len(frames)} frames; export it again.")
    numbers, intrinsics = numbers[hidden:], np.full((3, 3), np.nan)
    if (folder / "camera_matrix.csv").is_file():  # that of the last frame
        intrinsics = read_matrix(folder / "camera_matrix.csv", 3)
    if numbers.shape[1] == 11:
        each = pinhole(*numbers[:, 7:].T)
        intrinsics = np.where(is_finite(each)[:, None, None], each, intrinsics)
    camera_from_world = inverse(from_quaternions(numbers[:, 3:7], numbers[:, :3]))
    stems = [f"depth/{number:06d}" for number in range(hidden, hidden + len(frames))]
    depth = depth_reader(lambda index: first_existing(folder, stems[index] + ".png", stems[index] + ".npy"), 1000)
    return posed_clip("stray-scanner", frames, camera_from_world, intrinsics, True, depth=depth)
