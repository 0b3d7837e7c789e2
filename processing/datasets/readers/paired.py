"""A video or a folder of frames, with a trajectory file."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...files.spelling import check_names
from ...files.suffixes import VIDEO_SUFFIXES
from ...geometry.calibration import check_intrinsics, read_intrinsics
from ...geometry.formats.reading import StoredTrajectory
from ...geometry.pairing import match_frames
from ...geometry.trajectory import Trajectory
from ...geometry.transforms import inverse, is_finite
from ...video.frame_folders import list_images, natural_key
from ...video.opening import open_video
from ..record import PosedClip, posed_clip
from . import vipe
from .common import Reader, first_existing, resized_intrinsics

POSE_SUFFIXES = (".json", ".npz", ".tum", ".kitti", ".txt", ".csv")  # those that keep the most come first
FRAME_FOLDERS = ("images", "frames", "rgb")
CONVENTIONS = ("world_from_camera", "camera_from_world")


def videos_with_poses(folder: Path) -> list[Path]:
    return [video for video in _videos(folder) if files_beside(video)]


def find(path: Path) -> Reader | None:
    if path.is_file():
        files = files_beside(path)
        return partial(_read_found, [path], files) if files and path not in files else None
    if len(videos := videos_with_poses(path)) == 1:
        return partial(_read_found, videos, files_beside(videos[0]))
    return None if videos else find_unnamed(path)


def find_unnamed(folder: Path) -> Reader | None:
    """A folder's one video or its frames, with a trajectory that is not named after a video."""
    posed, videos = videos_with_poses(folder), _videos(folder)
    names = [stem + suffix for stem in ("poses", "trajectory", "groundtruth") for suffix in POSE_SUFFIXES]
    files = {folder / name: None for name in names if (folder / name).is_file()}
    files |= dict.fromkeys([*sorted(folder.glob("[!.]*.tum")), *files_beside(folder.resolve())])
    unnamed = [file for file in files if file.stem not in {video.stem for video in posed}]
    frames = first_existing(folder, *FRAME_FOLDERS) or folder
    sources = [frames] if frames.is_dir() and len(list_images(frames)) > 1 else []
    sources += videos if len(videos) == 1 and not posed else []
    return partial(_read_found, sources, unnamed) if sources and unnamed else None


def read(
    video: Path | list[str],
    poses: str | Path | list[Any],
    pose_convention: str = CONVENTIONS[0],
    frame_rate: float | None = None,
    **options: Any,
) -> PosedClip:
    """
    Args:
        video: A file, a folder, or the files of its frames.
        poses: A trajectory file, or the numbers of each pose.
        pose_convention: Which way the file's transforms go. TUM, KITTI and our own files are `world_from_camera`.
        frame_rate: Of a folder of frames.
        options: See `with_options`.
    """
    check_names([pose_convention], CONVENTIONS, "pose_convention")
    if not isinstance(poses, list) and not Path(poses).exists():
        raise FileNotFoundError(f"{poses}: no such trajectory file; check the path.")
    frames = open_video(video, frame_rate=frame_rate)
    if not isinstance(poses, list) and vipe.is_pose_file(Path(poses)):
        return with_options(vipe.read(frames, Path(poses)), **options)

    stored = StoredTrajectory.of_numbers(poses) if isinstance(poses, list) else StoredTrajectory.read(Path(poses))
    rows, indices = match_frames(stored, frames)
    if len(np.unique(stored.trajectory.segments)) > 1:
        raise ValueError(f"{stored.path} has scene cuts, and its segments share no world; save each to its own file.")
    path = stored.trajectory[rows]
    intrinsics = path.intrinsics if path.size_hw is None else resized_intrinsics(path.intrinsics, path.size_hw, frames)
    if path.size_hw is None and is_finite(intrinsics).any() and options.get("intrinsics") is None:
        check_intrinsics(np.median(intrinsics[is_finite(intrinsics)], axis=0), frames.size_hw, frames.name)
    transforms = inverse(path.world_from_camera) if pose_convention == CONVENTIONS[0] else path.world_from_camera
    clip = posed_clip("video", frames, transforms, intrinsics, path.is_metric, indices, distortion=path.distortion)
    return with_options(clip, **options)


def with_options(
    clip: PosedClip,
    intrinsics: ArrayLike | Path | None = None,
    is_metric: bool | None = None,
    frame_rate: float | None = None,
) -> PosedClip:
    """
    Args:
        intrinsics: `[fx, fy, cx, cy]` or a 3x3 matrix, in pixels of the upright frames, or a text file with either.
        is_metric: Whether translations are metres, in place of what the files say.
    """
    if frame_rate is not None:
        clip = replace(clip, frames=clip.frames.at_rate(frame_rate))
    if intrinsics is not None:
        matrix = read_intrinsics(intrinsics)
        check_intrinsics(matrix, clip.frames.size_hw, clip.frames.name)
        clip = replace(clip, intrinsics=np.broadcast_to(matrix, (len(clip), 3, 3)))
    return clip if is_metric is None else replace(clip, is_metric=is_metric)


def _videos(folder: Path) -> list[Path]:
    files = sorted(folder.iterdir(), key=natural_key) if folder.is_dir() else []
    return [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES and file.name[0] != "."]


def files_beside(video: Path) -> list[Path]:
    stem = video.name if video.is_dir() else video.stem
    return [file for suffix in POSE_SUFFIXES if (file := video.parent / (stem + suffix)).is_file()]


def _read_found(sources: list[Path], files: list[Path]) -> PosedClip:
    poses = _only_trajectory(files, sources[0])
    if len(sources) > 1:  # frames and a video, of which either may be a preview of the other
        count = len(Trajectory.load(poses))
        if not (fitting := [source for source in sources if len(open_video(source)) == count]):
            raise ValueError(f"{poses} could belong to {sources[0]} or to {sources[1]}; name one in a manifest.")
        sources = fitting
    is_only_clip = len(_videos(poses.parent)) < 2 and not (sources[0].is_dir() and poses.stem == sources[0].name)
    camera = first_existing(poses.parent, "K.txt", "intrinsics.txt") if is_only_clip else None
    return read(sources[0], poses, intrinsics=camera)


def _only_trajectory(files: list[Path], video: Path) -> Path:
    """Several may hold one path in different formats, and a `.json` or a `.txt` may be a caption."""
    if len(files) == 1:
        return files[0]
    paths, errors = {}, []
    for file in files:
        try:
            paths[file] = Trajectory.load(file).world_from_camera
        except ValueError as error:
            if file.suffix in (".tum", ".kitti"):
                raise
            errors.append(error)
    if not paths:
        raise errors[0]
    first, *others = paths
    for other in others:
        if paths[first].shape != paths[other].shape or not np.allclose(paths[first], paths[other], 0, 1e-5, True):
            raise ValueError(
                f"{first} and {other} are different paths, and either could be the true one of {video}; move one "
                "away, or name it as the poses in a manifest."
            )
    return first
