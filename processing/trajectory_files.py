"""The file formats of a trajectory. Readers return its fields as a dictionary."""

import json
import logging
import os
import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any
from zipfile import BadZipFile

import numpy as np

from .calibration import DISTORTION
from .colmap import NUMBERED, Camera, holds_only_our_model, is_colmap_model, is_pinhole, read_colmap, write_colmap
from .files import read_json, read_text, replacing, starts_with, write_text
from .frame_folders import natural_order
from .gltf import write_glb
from .matrices import OPENCV_FROM_OPENGL, homogeneous, inverse, is_finite, pinhole, to_quaternions
from .trajectory_text import TUM_COLUMNS, TUM_TITLE, read_text_trajectory

FORMAT_VERSION = 1
_BY_SUFFIX = {
    ".tum": "tum",
    ".txt": "tum",
    ".kitti": "kitti",
    ".json": "json",
    ".npz": "npz",
    ".colmap": "colmap",
    ".glb": "glb",
}
MARKS_CUTS = ("tum", "json", "npz")
logger = logging.getLogger(__name__)


def format_of(path: Path) -> str:
    name = path.name.lower()
    if name.endswith(".json") and "transforms" in name:
        return "transforms"
    if name.endswith(("kitti.txt", ".kitti")):
        return "kitti"
    if path.is_dir() or not path.suffix:
        return "colmap"
    if path.suffix.lower() not in _BY_SUFFIX:
        raise ValueError(
            f"{path}: unknown trajectory format; use .tum, .kitti, .json, .npz, .glb, transforms.json or a COLMAP "
            "folder."
        )
    return _BY_SUFFIX[path.suffix.lower()]


def was_written_here(path: Path) -> bool:
    """Whether `write_trajectory` wrote this, going by how it starts. KITTI's format has no room to tell."""
    if path.is_dir():
        return holds_only_our_model(path)
    if starts_with(path, TUM_TITLE.encode()) or starts_with(path, b'{"format_version": 1, "world_from_camera"'):
        return True
    with path.open("rb") as file:
        head = file.read(1024)
    marks = (
        rb'\{\s+"camera_model": "OPENCV",[^[]*"is_metric": \w+,\s+"frames"',
        rb"PK.{28}format_version\.npy.*world_from_camera\.npy",
        rb'glTF.*"generator": "cambrian-p"',
    )
    return any(re.match(mark, head, re.DOTALL) for mark in marks)


def write_trajectory(trajectory: Any, path: Path, format: str | None) -> None:
    format = format or format_of(path)
    if format not in MARKS_CUTS and len(set(trajectory.segments)) > 1:
        raise ValueError(f"{path}: this format cannot mark the scene cuts in this path; use .tum, .json or .npz.")
    if format == "tum":
        write_text(path, to_tum(trajectory))
    elif format == "kitti":
        write_text(path, _lines(trajectory.world_from_camera[:, :3].reshape(-1, 12)))
    elif format == "json":
        write_text(path, json.dumps(to_json(trajectory), allow_nan=False) + "\n")
    elif format == "transforms":
        write_text(path, json.dumps(to_transforms(trajectory, path), allow_nan=False, indent=1) + "\n")
    elif format == "colmap":
        intrinsics, sizes_hw = _cameras(trajectory, path)
        cameras = [Camera(*values) for values in zip(sizes_hw, intrinsics, trajectory.distortion, strict=True)]
        images = trajectory.frame_indices, _names(trajectory), inverse(trajectory.world_from_camera), cameras
        write_colmap(path, *images, _scale_comment(trajectory.is_metric))
    elif format == "glb":
        _to_glb(trajectory, path)
    elif format == "npz":
        with replacing(path) as partial, partial.open("wb") as file:
            known = {key: value for key, value in _stored(trajectory).items() if value is not None}
            np.savez(file, format_version=FORMAT_VERSION, **known)
    else:
        raise ValueError(f"Unknown format {format!r}; use tum, kitti, colmap, transforms, json, npz or glb.")


def _lines(table: np.ndarray) -> str:
    return "".join(" ".join(map(repr, row)) + "\n" for row in table.tolist())


def _scale_comment(is_metric: bool) -> str:
    return f"is_metric: {json.dumps(is_metric)}"


def to_tum(trajectory: Any) -> str:
    header = f"{TUM_TITLE}, {_scale_comment(trajectory.is_metric)}\n# {' '.join(TUM_COLUMNS)}\n"
    table = np.column_stack([trajectory.timestamps, trajectory.positions, to_quaternions(trajectory.world_from_camera)])
    return header + "# cut\n".join(map(_lines, np.split(table, 1 + np.flatnonzero(np.diff(trajectory.segments)))))


def _stored(trajectory: Any) -> dict[str, Any]:
    """A video has no file names, and a folder's place on this machine is no one else's business."""
    left_out = {"frame_folder"} | {key for key in ("frame_names", "frame_sizes_hw") if getattr(trajectory, key) is None}
    if not trajectory.distortion.any():
        left_out.add("distortion")
    return {key: value for key, value in vars(trajectory).items() if key not in left_out}


def to_json(trajectory: Any) -> dict[str, Any]:
    values = {
        key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in _stored(trajectory).items()
    }
    for key in ("world_from_camera", "intrinsics"):
        known = is_finite(getattr(trajectory, key))
        values[key] = [matrix if is_known else None for matrix, is_known in zip(values[key], known, strict=True)]
    return {"format_version": FORMAT_VERSION} | values


def _names(trajectory: Any) -> list[str]:
    if trajectory.frame_names is not None:
        return trajectory.frame_names.tolist()
    return [f"frame_{index:06d}.png" for index in trajectory.frame_indices]


def _cameras(trajectory: Any, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's intrinsics and size.

    These formats need every camera. An unknown one gets the median of those of its size, or else COLMAP's first guess.
    """
    if trajectory.size_hw is None:
        raise ValueError(f"{path}: this format needs the frame size, which the trajectory lacks; use .tum or .json.")
    sizes_hw = trajectory.frame_sizes_hw
    if sizes_hw is None:
        sizes_hw = np.tile(trajectory.size_hw, (len(trajectory), 1))
    intrinsics, is_known = trajectory.intrinsics.copy(), is_finite(trajectory.intrinsics)
    for height, width in np.unique(sizes_hw, axis=0):
        is_alike, focal = (sizes_hw == [height, width]).all(1), 1.2 * max(height, width)
        others = intrinsics[is_alike & is_known]
        guess = np.median(others, 0) if len(others) else pinhole(focal, focal, width / 2, height / 2)
        intrinsics[is_alike & ~is_known] = guess
    if not is_known.all():
        logger.warning(
            "%s needs a focal length, and %d poses have none, so theirs is a guess.", path, (~is_known).sum()
        )
    return intrinsics, sizes_hw


def to_transforms(trajectory: Any, path: Path) -> dict[str, Any]:
    """A camera that all frames share is given once."""
    cameras = []
    for matrix, (height, width), distortion in zip(*_cameras(trajectory, path), trajectory.distortion, strict=True):
        camera = {"w": int(width), "h": int(height), "fl_x": matrix[0, 0], "fl_y": matrix[1, 1]}
        cameras.append(
            camera | {"cx": matrix[0, 2], "cy": matrix[1, 2]} | dict(zip(DISTORTION, distortion, strict=True))
        )
    shared = {key: value for key, value in cameras[0].items() if all(camera[key] == value for camera in cameras)}
    folder = "images"
    if trajectory.frame_folder is not None:
        folder = Path(os.path.relpath(trajectory.frame_folder.resolve(), path.resolve().parent)).as_posix()
    frames = [
        {
            "file_path": f"{folder}/{name}",
            "transform_matrix": (trajectory.world_from_camera[row] @ OPENCV_FROM_OPENGL).tolist(),
            **{key: value for key, value in cameras[row].items() if key not in shared},
            "timestamp": trajectory.timestamps[row],
            "frame_index": int(trajectory.frame_indices[row]),
        }
        for row, name in enumerate(_names(trajectory))
    ]
    return {"camera_model": "OPENCV", **shared, "is_metric": trajectory.is_metric, "frames": frames}


def _to_glb(trajectory: Any, path: Path) -> None:
    posed = trajectory[is_finite(trajectory.world_from_camera)]
    if not len(posed) or (np.diff(posed.timestamps) <= 0).any():
        raise ValueError(f"{path}: an animation needs poses with rising times; use .tum or .json.")
    size_hw = posed.size_hw or (3, 4)  # a path from a TUM file has no frames, and gets an ordinary camera
    focal_y = np.median(_cameras(replace(posed, size_hw=size_hw), path)[0][:, 1, 1])
    write_glb(path, posed.world_from_camera, posed.timestamps, float(focal_y), size_hw)


def read_trajectory(path: Path) -> dict[str, Any]:
    if path.is_dir():
        return _from_colmap(path)
    if path.stem in ("images", "cameras") and is_colmap_model(path.parent):
        return _from_colmap(path.parent)
    if path.suffix.lower() == ".glb":
        raise ValueError(f"{path} is for viewers, and is not read back; save the path as .json or .tum too.")
    if path.suffix.lower() not in (".json", ".npz"):
        return read_text_trajectory(path)
    values: Any = read_json(path) if path.suffix.lower() == ".json" else read_arrays(path)
    if isinstance(values, dict) and values.get("format_version", 1) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"{path} has trajectory format version {values['format_version']}; upgrade cambrian-p.")
    if isinstance(values, dict) and "frames" in values:
        return from_transforms(values, path)
    if not isinstance(values, dict) or "world_from_camera" not in values:
        raise ValueError(f"{path} has no world_from_camera, so it is not a trajectory; check the path.")
    for key, side in (("world_from_camera", 4), ("intrinsics", 3)):
        if values.get(key) is not None:
            values[key] = [np.full((side, side), np.nan) if matrix is None else matrix for matrix in values[key]]
    return values


def read_arrays(path: Path, keys: tuple[str, ...] | None = None) -> dict[str, np.ndarray]:
    """The arrays of an `.npz`, or those of `keys` that it has. Nothing is unpickled."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return {key: arrays[key] for key in arrays if keys is None or key in keys}
    except (ValueError, EOFError, BadZipFile) as error:
        raise ValueError(f"{path} is damaged or holds pickled objects; save it again as plain arrays.") from error


def _named_frames(names: list[str], is_ours: bool) -> dict[str, Any]:
    """We call a video's frames `frame_000012`, by their index. Other programs' numbers may start anywhere."""
    found = [re.fullmatch(r"frame_(\d{6,})", Path(name).stem) for name in names]
    if is_ours and all(found):
        return {"frame_indices": [int(match[1]) for match in found if match]}
    return {"frame_names": names}


def _without_shared_folder(names: list[str]) -> list[str]:
    paths = [PureWindowsPath(name) for name in names]  # it splits at either kind of slash
    return [path.name for path in paths] if len({path.parent for path in paths}) == 1 else names


def _from_colmap(folder: Path) -> dict[str, Any]:
    if not is_colmap_model(folder):
        raise ValueError(f"{folder} is a folder without a COLMAP model; name a trajectory file.")
    model, cameras = read_colmap(folder), folder / "cameras.txt"
    comments = read_text(cameras) if cameras.is_file() else ""
    values = vars(model) | _named_frames(model.names, is_ours="is_metric: " in comments)
    if NUMBERED in comments:
        values["frame_indices"] = model.ids - 1
    return values | {
        "world_from_camera": inverse(model.camera_from_world),
        "is_metric": _scale_comment(True) in comments,
    }


def from_transforms(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """nerfstudio's, instant-ngp's and WAI's camera lists. `frames` comes back in order, with shared keys filled in."""
    shared = {key: value for key, value in stored.items() if key != "frames"}
    try:
        frames = [shared | frame for frame in stored["frames"]]
        poses = homogeneous([frame["transform_matrix"] for frame in frames])
        if stored.get("camera_convention", "opengl") != "opencv":
            order = natural_order([frame["file_path"] for frame in frames])
            frames, poses = [frames[position] for position in order], poses[order] @ OPENCV_FROM_OPENGL
        first = frames[0]
        is_ours = "is_metric" in stored and "timestamp" in first
        named = _named_frames(_without_shared_folder([frame["file_path"] for frame in frames]), is_ours)
        if "frame_index" in first:
            named["frame_indices"] = [frame["frame_index"] for frame in frames]
        return named | {
            "frames": frames,
            "world_from_camera": poses,
            "intrinsics": np.array([frame_intrinsics(frame) for frame in frames]),
            "size_hw": (first["h"], first["w"]) if "w" in first else None,
            "distortion": [[frame.get(key, 0) for key in DISTORTION] for frame in frames],
            "timestamps": [frame["timestamp"] for frame in frames] if "timestamp" in first else None,
            "is_metric": stored.get("is_metric", stored.get("scale_type") == "metric"),
        }
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: each frame needs a file_path and a 4x4 transform_matrix ({error!r}).") from error


def frame_intrinsics(frame: dict[str, Any]) -> np.ndarray:
    if not is_pinhole(frame.get("camera_model", "")):
        return np.full((3, 3), np.nan)
    width, height = frame.get("w", np.nan), frame.get("h", np.nan)
    fx = frame.get("fl_x", width / 2 / np.tan(frame.get("camera_angle_x", np.nan) / 2))
    fy = frame.get("fl_y", height / 2 / np.tan(frame["camera_angle_y"] / 2) if "camera_angle_y" in frame else fx)
    return pinhole(fx, fy, frame.get("cx", width / 2), frame.get("cy", height / 2))
