"""A video or a folder of frames, with a trajectory file."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..files import read_table
from ..frames import FrameSource, ImageSequence, list_images, natural_key
from ..matrices import as_pinhole, inverse, nearest
from ..trajectory import Trajectory
from ..trajectory_files import read_arrays, read_trajectory
from ..video import open_video
from . import vipe
from .common import Reader, first_existing
from .record import PosedClip, posed_clip

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".avi", ".m4v", ".ts", ".mts", ".gif")
POSE_SUFFIXES = (".tum", ".kitti", ".json", ".npz", ".txt")
CONVENTIONS = ("world_from_camera", "camera_from_world")


def _poses_beside(video: Path) -> Path | None:
    return first_existing(video.parent, *(video.stem + suffix for suffix in POSE_SUFFIXES))


def videos_with_poses(folder: Path) -> list[Path]:
    files = sorted(folder.iterdir(), key=natural_key) if folder.is_dir() else []
    return [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES and _poses_beside(file)]


def find(path: Path) -> Reader | None:
    if path.is_file():
        poses = _poses_beside(path)
        return partial(read, path, poses) if poses and poses != path else None
    if len(videos := videos_with_poses(path)) == 1:
        return find(videos[0])
    names = [stem + suffix for stem in ("poses", "trajectory", "groundtruth") for suffix in POSE_SUFFIXES]
    poses = first_existing(path, *names) or next(path.glob("*.tum"), None) or _poses_beside(path)
    if poses is None:
        return None
    videos = [file for file in path.iterdir() if file.suffix.lower() in VIDEO_SUFFIXES]
    frames = videos[0] if len(videos) == 1 else first_existing(path, "images", "frames", "rgb") or path
    if frames.is_dir() and not list_images(frames):
        return None
    return partial(read, frames, poses, intrinsics=first_existing(path, "K.txt", "intrinsics.txt"))


def read(video: Path, poses: Path, pose_convention: str = CONVENTIONS[0], **options: Any) -> PosedClip:
    """
    Args:
        pose_convention: Which way the file's transforms go. TUM, KITTI and our own files are `world_from_camera`.
        options: See `with_options`.
    """
    if pose_convention not in CONVENTIONS:
        raise ValueError(f"Unknown pose_convention {pose_convention!r}; use {' or '.join(CONVENTIONS)}.")
    if not poses.exists():
        raise FileNotFoundError(f"{poses}: no such trajectory file; check the path.")
    frames = open_video(video)
    if poses.suffix == ".npz" and not read_arrays(poses, ("world_from_camera",)):
        return with_options(vipe.read(frames, poses), **options)

    stored = read_trajectory(poses)
    trajectory = Trajectory.from_fields(stored, poses)
    rows, indices = _match(frames, trajectory, stored, poses)
    if len(np.unique(trajectory.segments)) > 1:
        raise ValueError(f"{poses} has scene cuts, and its segments share no world; save one segment to each file.")
    transforms, intrinsics = trajectory.world_from_camera[rows], trajectory.intrinsics[rows]
    if trajectory.size_hw is not None:
        intrinsics = intrinsics * np.append(np.divide(frames.size_hw, trajectory.size_hw)[::-1], 1)[:, None]
    camera_from_world = inverse(transforms) if pose_convention == CONVENTIONS[0] else transforms
    return with_options(
        posed_clip("video", frames, camera_from_world, intrinsics, trajectory.is_metric, indices), **options
    )


def _match(frames: FrameSource, trajectory: Trajectory, stored: dict[str, Any], file: Path) -> tuple[Any, Any]:
    """Which rows of the trajectory belong to which frames."""
    if stored.get("frame_indices") is not None:
        indices, rows = np.unique(trajectory.frame_indices, return_index=True)
        return rows, indices
    times = trajectory.timestamps
    if len(trajectory) == len(frames):
        return np.argsort(times, kind="stable"), np.arange(len(frames))
    counts = f"{file} has {len(trajectory)} poses for the {len(frames)} frames of {frames.name}"
    if stored.get("timestamps") is None:
        raise ValueError(f"{counts}, and no times; give one pose for each frame, or a TUM file.")
    if (times % 1 == 0).all() and times.min() >= 0 and frames.timestamps[-1] + 1 < times.max() < len(frames):
        indices, rows = np.unique(times.astype(int), return_index=True)  # frame numbers in the place of times
        return rows, indices
    rows, gaps = nearest(frames.timestamps, times)
    indices = np.flatnonzero(gaps < min(0.02, frames.duration / len(frames) / 2))
    if len(indices) < max(min(len(frames), len(trajectory)) / 2, 1):
        unit = "frame numbers from 0" if isinstance(frames, ImageSequence) else "seconds from the video's first frame"
        raise ValueError(f"{counts}, and only {len(indices)} match by time; write its times as {unit}.")
    return rows[indices], indices


def with_options(clip: PosedClip, intrinsics: Any = None, is_metric: bool | None = None) -> PosedClip:
    """
    Args:
        intrinsics: `[fx, fy, cx, cy]` or a 3x3 matrix, in pixels of the upright frames, or a text file with either.
        is_metric: Whether translations are metres, in place of what the files say.
    """
    if intrinsics is not None:
        clip = replace(clip, intrinsics=np.broadcast_to(read_intrinsics(intrinsics), (len(clip), 3, 3)))
    return clip if is_metric is None else replace(clip, is_metric=is_metric)


def read_intrinsics(intrinsics: Any) -> np.ndarray:
    """`(3, 3)`, from any of the forms that `with_options` takes."""
    values = read_table(Path(intrinsics))[0] if isinstance(intrinsics, str | Path) else np.array(intrinsics, float)
    try:
        return as_pinhole(values)
    except ValueError as error:
        if isinstance(intrinsics, str | Path):
            raise ValueError(f"{intrinsics}: {error}") from error
        raise
