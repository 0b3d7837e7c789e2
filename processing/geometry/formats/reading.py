"""Reading a trajectory from any format. Each reader returns its fields as a dictionary."""

import re
from dataclasses import dataclass, fields
from pathlib import Path, PureWindowsPath
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ...files.text import read_json, read_text
from ...video.frame_folders import natural_order, numbers_in_names
from ..trajectory import Trajectory
from ..transforms import DISTORTION, OPENCV_FROM_OPENGL, check_rigid, five_coefficients, homogeneous, inverse, pinhole
from .colmap import is_colmap_model, is_pinhole, read_colmap
from .colmap_writing import NUMBERED
from .pose_tables import read_numbers, read_text_trajectory
from .writing import FORMAT_VERSION, scale_comment


@dataclass(frozen=True)
class StoredTrajectory:
    """A file's trajectory, and which facts about its frames the file itself gives. The others are mere defaults.

    Args:
        frame_numbers: From a column or from the images' names. They may count from 0 or from 1.
    """

    path: Path
    trajectory: Trajectory
    has_times: bool
    has_indices: bool
    frame_numbers: np.ndarray | None

    @classmethod
    def read(cls, path: Path) -> "StoredTrajectory":
        values = read_trajectory(path)
        has_times, has_indices = (values.get(key) is not None for key in ("timestamps", "frame_indices"))
        numbers = values.get("frame_numbers")
        if numbers is None and values.get("frame_names") is not None:
            numbers = numbers_in_names(values["frame_names"])
        if numbers is not None and not has_indices and numbers.min() <= 1:
            values["frame_indices"] = numbers - numbers.min()  # until `match_frames` has seen the video
        try:
            stored = {field.name for field in fields(Trajectory)} - {"frame_folder"}
            trajectory = Trajectory(**{name: value for name, value in values.items() if name in stored})
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a valid trajectory: {error}") from error
        check_rigid(trajectory.world_from_camera, str(path))
        return cls(path, trajectory, has_times, has_indices, numbers)

    @classmethod
    def of_numbers(cls, poses: list[Any]) -> "StoredTrajectory":
        """Poses that a manifest's row holds itself."""
        name = Path("'poses'")
        matrices, times = read_numbers(poses, name)
        return cls(name, Trajectory(matrices, timestamps=times), times is not None, False, None)  # type: ignore[arg-type]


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
    values["distortion"] = five_coefficients(model.distortion)
    is_metric = scale_comment(True) in comments
    if NUMBERED in comments:
        values["frame_indices"] = model.ids - 1
    return values | {"world_from_camera": inverse(model.camera_from_world), "is_metric": is_metric}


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
            "distortion": [frame_distortion(frame) for frame in frames],
            "timestamps": [frame["timestamp"] for frame in frames] if "timestamp" in first else None,
            "is_metric": stored.get("is_metric", stored.get("scale_type") == "metric"),
        }
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: each frame needs a file_path and a 4x4 transform_matrix ({error!r}).") from error


def frame_distortion(frame: dict[str, Any]) -> list[float]:
    """A fisheye's coefficients have the same names, and another meaning."""
    is_plain = is_pinhole(frame.get("camera_model", "")) and not frame.get("is_fisheye")
    return [frame.get(key, 0) if is_plain else 0 for key in DISTORTION]


def frame_intrinsics(frame: dict[str, Any]) -> np.ndarray:
    if not is_pinhole(frame.get("camera_model", "")):
        return np.full((3, 3), np.nan)
    width, height = frame.get("w", np.nan), frame.get("h", np.nan)
    fx = frame.get("fl_x", width / 2 / np.tan(frame.get("camera_angle_x", np.nan) / 2))
    fy = frame.get("fl_y", height / 2 / np.tan(frame["camera_angle_y"] / 2) if "camera_angle_y" in frame else fx)
    return pinhole(fx, fy, frame.get("cx", width / 2), frame.get("cy", height / 2))
