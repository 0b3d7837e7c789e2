"""Writing a trajectory in each format."""

import json
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...files.text import replacing, write_text
from ..transforms import DISTORTION, OPENCV_FROM_OPENGL, inverse, is_finite, pinhole, to_quaternions
from .colmap_writing import Camera, write_colmap
from .gltf import write_glb

if TYPE_CHECKING:
    from ..trajectory import Trajectory

FORMAT_VERSION = 1
TUM_TITLE = "# world_from_camera, OpenCV axes"  # opens the files that we write
TUM_COLUMNS = ("timestamp", "tx", "ty", "tz", "qx", "qy", "qz", "qw")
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


def write_trajectory(trajectory: "Trajectory", path: Path, format: str | None) -> None:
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
        write_colmap(path, *images, scale_comment(trajectory.is_metric))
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


def scale_comment(is_metric: bool) -> str:
    return f"is_metric: {json.dumps(is_metric)}"


def to_tum(trajectory: "Trajectory", after: "Trajectory | None" = None) -> str:
    """With `after`, the lines that continue that path's text."""
    header = f"{TUM_TITLE}, {scale_comment(trajectory.is_metric)}\n# {' '.join(TUM_COLUMNS)}\n"
    if after is not None:
        header = "# cut\n" if after.segments[-1] != trajectory.segments[0] else ""
    table = np.column_stack([trajectory.timestamps, trajectory.positions, to_quaternions(trajectory.world_from_camera)])
    return header + "# cut\n".join(map(_lines, np.split(table, 1 + np.flatnonzero(np.diff(trajectory.segments)))))


def _stored(trajectory: "Trajectory") -> dict[str, Any]:
    """A video has no file names, and a folder's place on this machine is no one else's business."""
    left_out = {"frame_folder"} | {key for key in ("frame_names", "frame_sizes_hw") if getattr(trajectory, key) is None}
    if not trajectory.distortion.any():
        left_out.add("distortion")
    return {key: value for key, value in vars(trajectory).items() if key not in left_out}


def to_json(trajectory: "Trajectory") -> dict[str, Any]:
    stored = _stored(trajectory)
    values = stored | {key: value.tolist() for key, value in stored.items() if isinstance(value, np.ndarray)}
    for key in ("world_from_camera", "intrinsics"):
        known = is_finite(getattr(trajectory, key))
        values[key] = [matrix if is_known else None for matrix, is_known in zip(values[key], known, strict=True)]
    return {"format_version": FORMAT_VERSION} | values


def _names(trajectory: "Trajectory") -> list[str]:
    if trajectory.frame_names is not None:
        return trajectory.frame_names.tolist()
    return [f"frame_{index:06d}.png" for index in trajectory.frame_indices]


def _cameras(trajectory: "Trajectory", path: Path) -> tuple[np.ndarray, np.ndarray]:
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
        logger.warning("%s needs a focal length, and %d poses have none, so theirs is a guess.", path, sum(~is_known))
    return intrinsics, sizes_hw


def to_transforms(trajectory: "Trajectory", path: Path) -> dict[str, Any]:
    """A camera that all frames share is given once."""
    cameras = []
    for matrix, (height, width), distortion in zip(*_cameras(trajectory, path), trajectory.distortion, strict=True):
        camera = {"w": int(width), "h": int(height), "fl_x": matrix[0, 0], "fl_y": matrix[1, 1]}
        camera |= {"cx": matrix[0, 2], "cy": matrix[1, 2]}
        cameras.append(camera | dict(zip(DISTORTION, distortion, strict=True)))
    shared = {key: value for key, value in cameras[0].items() if all(camera[key] == value for camera in cameras)}
    folder = "images"
    if trajectory.frame_folder is not None:
        folder = Path(os.path.relpath(trajectory.frame_folder.resolve(), path.resolve().parent)).as_posix()
    frames = []
    for row, name in enumerate(_names(trajectory)):
        matrix = trajectory.world_from_camera[row] @ OPENCV_FROM_OPENGL
        frame = {"file_path": f"{folder}/{name}", "transform_matrix": matrix.tolist()}
        frame |= {key: value for key, value in cameras[row].items() if key not in shared}
        frame |= {"timestamp": trajectory.timestamps[row], "frame_index": int(trajectory.frame_indices[row])}
        frames.append(frame)
    return {"camera_model": "OPENCV", **shared, "is_metric": trajectory.is_metric, "frames": frames}


def _to_glb(trajectory: "Trajectory", path: Path) -> None:
    posed = trajectory[is_finite(trajectory.world_from_camera)]
    if not len(posed) or (np.diff(posed.timestamps) <= 0).any():
        raise ValueError(f"{path}: an animation needs poses with rising times; use .tum or .json.")
    size_hw = posed.size_hw or (3, 4)  # a path from a TUM file has no frames, and gets an ordinary camera
    focal_y = np.median(_cameras(replace(posed, size_hw=size_hw), path)[0][:, 1, 1])
    write_glb(path, posed.world_from_camera, posed.timestamps, float(focal_y), size_hw)
