"""ViPE's output, and Cambrian-P-Data, which is the same without videos or intrinsics."""

import io
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from ...files.text import read_text
from ...geometry.formats.reading import read_arrays
from ...geometry.transforms import homogeneous, inverse, nearest, pinhole
from ...video.opening import open_video
from ...video.sources import FrameSource
from ..record import PosedClip, posed_clip
from .common import Reader, read_exr

POSE_KEYS = ("data", "poses", "poses_pred", "camera_poses")


def pose_files(path: Path) -> list[Path]:
    if path.suffix == ".npz" and path.parent.name == "pose":
        return [path]
    return sorted(path.glob("pose/*.npz")) if path.is_dir() else []


def is_pose_file(path: Path) -> bool:
    """Any `.npz` but our own."""
    return path.suffix == ".npz" and path.is_file() and not read_arrays(path, ("world_from_camera",))


def find(path: Path) -> Reader | None:
    files = pose_files(path)
    return partial(read_with_own_video, files[0]) if len(files) == 1 else None


def read_with_own_video(file: Path) -> PosedClip:
    video = file.parent.parent / "rgb" / f"{file.stem}.mp4"
    if not video.is_file():
        raise FileNotFoundError(f"{file} has poses but no video at {video}; use read_posed_clip(video, poses).")
    return read(open_video(video), file)


def read_cameras(file: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rising frame indices, their `world_from_camera` as stored, and their intrinsics (NaN if not a pinhole's)."""
    arrays = read_arrays(file, (*POSE_KEYS, "inds"))
    if (key := next((key for key in POSE_KEYS if key in arrays), None)) is None:
        raise ValueError(f"{file} has no poses: it needs an array named world_from_camera, or ViPE's data.")
    indices = arrays.get("inds", np.arange(len(arrays[key])))
    order = np.argsort(indices)

    intrinsics, calibration = np.full((len(indices), 3, 3), np.nan), file.parent.parent / "intrinsics" / file.name
    kinds = calibration.with_name(f"{file.stem}_camera.txt")
    if calibration.is_file() and (not kinds.is_file() or "PINHOLE" in read_text(kinds)):
        stored = read_arrays(calibration)
        intrinsics = pinhole(*stored["data"][nearest(indices[order], stored["inds"])[0], :4].T)
    return indices[order], homogeneous(arrays[key])[order], intrinsics


def read(frames: FrameSource, file: Path) -> PosedClip:
    indices, poses, intrinsics = read_cameras(file)
    kept = (indices < len(frames)) | (indices >= len(frames) + 3)  # decoders differ by a frame or two at a file's end

    def depth(index: int) -> np.ndarray | None:
        if not (archive := file.parent.parent / "depth" / f"{file.stem}.zip").is_file():
            return None
        with ZipFile(archive) as maps:
            name = f"{index:05d}.exr"
            return np.nan_to_num(read_exr(io.BytesIO(maps.read(name))), posinf=0) if name in maps.namelist() else None

    return posed_clip("vipe", frames, inverse(poses[kept]), intrinsics[kept], False, indices[kept], depth)
