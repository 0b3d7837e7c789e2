"""The file formats of a trajectory. Readers return its fields as a dictionary."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from .colmap import NUMBERED, Camera, is_colmap_model, read_colmap, write_colmap
from .files import read_table, read_text, replacing, split_fields, write_text
from .frames import natural_key
from .gltf import write_glb
from .matrices import OPENCV_FROM_OPENGL, from_quaternions, homogeneous, inverse, is_finite, pinhole, to_quaternions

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
DISTORTION_KEYS = ("k1", "k2", "p1", "p2", "k3")
TUM_COLUMNS = ("timestamp", "tx", "ty", "tz", "qx", "qy", "qz", "qw")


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
    header = f"# world_from_camera, OpenCV axes, {_scale_comment(trajectory.is_metric)}\n# {' '.join(TUM_COLUMNS)}\n"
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
    return intrinsics, sizes_hw


def to_transforms(trajectory: Any, path: Path) -> dict[str, Any]:
    """A camera that all frames share is given once."""
    cameras = []
    for matrix, (height, width), distortion in zip(*_cameras(trajectory, path), trajectory.distortion, strict=True):
        camera = {"w": int(width), "h": int(height), "fl_x": matrix[0, 0], "fl_y": matrix[1, 1]}
        cameras.append(
            camera | {"cx": matrix[0, 2], "cy": matrix[1, 2]} | dict(zip(DISTORTION_KEYS, distortion, strict=True))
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


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}); correct it.") from error


def read_trajectory(path: Path) -> dict[str, Any]:
    if path.is_dir():
        return _from_colmap(path)
    if path.suffix.lower() == ".glb":
        raise ValueError(f"{path} is for viewers, and is not read back; save the path as .json or .tum too.")
    if path.suffix.lower() not in (".json", ".npz"):
        return _from_text(path)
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


def _frame_numbers(names: list[str]) -> list[int] | None:
    found = [re.fullmatch(r"frame_(\d{6,})", Path(name).stem) for name in names]
    return [int(match[1]) for match in found if match] if all(found) else None


def _from_colmap(folder: Path) -> dict[str, Any]:
    if not is_colmap_model(folder):
        raise ValueError(f"{folder} is a folder without a COLMAP model; name a trajectory file.")
    model, cameras = read_colmap(folder), folder / "cameras.txt"
    comments = read_text(cameras) if cameras.is_file() else ""
    return vars(model) | {
        "world_from_camera": inverse(model.camera_from_world),
        "frame_indices": model.ids - 1 if NUMBERED in comments else _frame_numbers(model.names),
        "is_metric": _scale_comment(True) in comments,
    }


def from_transforms(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """nerfstudio's, instant-ngp's and WAI's camera lists. `frames` comes back in order, with shared keys filled in."""
    shared = {key: value for key, value in stored.items() if key != "frames"}
    try:
        frames = [shared | frame for frame in stored["frames"]]
        poses = homogeneous([frame["transform_matrix"] for frame in frames])
        if stored.get("camera_convention", "opengl") != "opencv":
            order = sorted(range(len(frames)), key=lambda position: natural_key(frames[position]["file_path"]))
            frames, poses = [frames[position] for position in order], poses[order] @ OPENCV_FROM_OPENGL
        first = frames[0]
        frame_indices = _frame_numbers([frame["file_path"] for frame in frames])
        if "frame_index" in first:
            frame_indices = [frame["frame_index"] for frame in frames]
        return {
            "frames": frames,
            "world_from_camera": poses,
            "intrinsics": np.array([frame_intrinsics(frame) for frame in frames]),
            "size_hw": (first["h"], first["w"]) if "w" in first else None,
            "distortion": [[frame.get(key, 0) for key in DISTORTION_KEYS] for frame in frames],
            "frame_indices": frame_indices,
            "timestamps": [frame["timestamp"] for frame in frames] if "timestamp" in first else None,
            "is_metric": stored.get("is_metric", stored.get("scale_type") == "metric"),
        }
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: each frame needs a file_path and a 4x4 transform_matrix ({error!r}).") from error


def frame_intrinsics(frame: dict[str, Any]) -> np.ndarray:
    if "FISHEYE" in frame.get("camera_model", "") or frame.get("camera_model") == "EQUIRECTANGULAR":
        return np.full((3, 3), np.nan)
    width, height = frame.get("w", np.nan), frame.get("h", np.nan)
    fx = frame.get("fl_x", width / 2 / np.tan(frame.get("camera_angle_x", np.nan) / 2))
    fy = frame.get("fl_y", height / 2 / np.tan(frame["camera_angle_y"] / 2) if "camera_angle_y" in frame else fx)
    return pinhole(fx, fy, frame.get("cx", width / 2), frame.get("cy", height / 2))


def _from_text(path: Path) -> dict[str, Any]:
    table, heading = read_table(path)
    values: dict[str, Any] = {"is_metric": any(_scale_comment(True) in line for line in heading)}
    names = [name.lower() for name in split_fields(heading[-1].lstrip("#"))] if heading else []
    names = [{"x": "tx", "y": "ty", "z": "tz", "t": "timestamp", "time": "timestamp"}.get(n, n) for n in names]
    if len(names) == table.shape[1] and set(TUM_COLUMNS) <= set(names):
        table = table[:, [names.index(name) for name in TUM_COLUMNS]]
    elif table.shape[1] == 17 or "[ns]" in names or (table.shape[1] == 8 and table[0, 0] > 1e17):  # EuRoC
        table = np.column_stack([table[:, 0] / 1e9, table[:, [1, 2, 3, 5, 6, 7, 4]]])

    if table.shape[1] == 8:
        if len(wrong := np.flatnonzero(~np.isfinite(table[:, 0]))):
            raise ValueError(f"{path}: pose {wrong[0] + 1} has no time; correct or remove its line.")
        lengths = np.linalg.norm(table[:, 4:], axis=1)
        if len(wrong := np.flatnonzero((np.abs(lengths - 1) > 0.1) & (lengths > 0) & np.isfinite(lengths))):
            raise ValueError(f"{path}: pose {wrong[0] + 1} has no unit quaternion; write {' '.join(TUM_COLUMNS)}.")
        values |= {"timestamps": table[:, 0], "world_from_camera": from_quaternions(table[:, 4:], table[:, 1:4])}
        if any(line.startswith("# world_from_camera") for line in heading):
            is_cut = np.array(
                [line == "# cut" for line in read_text(path).splitlines() if line[:1] not in "#" or line == "# cut"]
            )
            segments = is_cut.cumsum()[~is_cut]
            values["segments"] = segments if len(segments) == len(table) else None
    elif table.shape[1] in (12, 16):
        values["world_from_camera"] = homogeneous(table)
    else:
        raise ValueError(
            f"{path} has {table.shape[1]} numbers a line; write 8 ({' '.join(TUM_COLUMNS)}), or the 12 or 16 of a pose."
        )
    return values
