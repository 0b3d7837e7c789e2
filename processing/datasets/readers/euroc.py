"""EuRoC MAV."""

from functools import partial
from pathlib import Path

import numpy as np
import yaml

from ...files.text import read_text
from ...geometry.trajectory import Trajectory
from ...geometry.transforms import interpolate, inverse, pinhole
from ...video.frame_folders import list_images
from ..record import PosedClip, posed_clip
from .common import Reader, stored_frames

TRUTH = "state_groundtruth_estimate0/data.csv"


def find(path: Path) -> Reader | None:
    return next((partial(read, folder) for folder in (path / "mav0", path) if (folder / TRUTH).is_file()), None)


def read(folder: Path) -> PosedClip:
    sensor = yaml.safe_load(read_text(folder / "cam0/sensor.yaml").removeprefix("%YAML:1.0"))  # OpenCV's header
    body_from_camera = np.array(sensor["T_BS"]["data"], float).reshape(4, 4)
    files = list_images(folder / "cam0/data")
    frames = stored_frames(files, folder, [int(file.stem) / 1e9 for file in files])
    body = Trajectory.load(folder / TRUTH)
    first, last = body.timestamps[[0, -1]]
    indices = np.flatnonzero((frames.timestamps > first - 0.005) & (frames.timestamps < last + 0.005))
    if not len(indices):
        raise ValueError(f"{folder}: no image falls in the time that {TRUTH} covers; check that they belong together.")
    world_from_body = interpolate(body.timestamps, body.world_from_camera, frames.timestamps[indices].clip(first, last))
    poses = inverse(world_from_body @ body_from_camera)
    if sensor.get("distortion_model", "radtan") not in ("radial-tangential", "radtan"):  # a fisheye
        return posed_clip("euroc", frames, poses, None, True, indices)
    intrinsics, distortion = pinhole(*sensor["intrinsics"]), sensor.get("distortion_coefficients")
    return posed_clip("euroc", frames, poses, intrinsics, True, indices, distortion=distortion)
