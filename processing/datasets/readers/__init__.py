"""Readers of posed data sets, as they lie on disk. Each converts axes and units once, and decodes no pixels."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...files.spelling import check_names
from ...video.frame_folders import natural_key
from ..record import PosedClip
from . import arkitscenes, euroc, frame_poses, kitti, paired, phones, scannet, scannetpp, sfm, sintel, tum, vipe, wai

READ_OPTIONS = ("intrinsics", "is_metric", "pose_convention", "frame_rate")
# Each takes a path, and returns a way to read it if the layout is its own. The most particular layouts come first.
FINDERS: tuple[Callable[[Path], Callable[[], PosedClip] | None], ...] = (
    *(scannet.find, scannetpp.find, arkitscenes.find, wai.find, vipe.find, tum.find, sintel.find, kitti.find),
    *(euroc.find, frame_poses.find_tartanair, frame_poses.find_3dmatch, frame_poses.find_deepvideomvs),
    *(phones.find_record3d, phones.find_stray_scanner, sfm.find_transforms, sfm.find_colmap),
)


def find_reader(path: Path) -> Callable[[], PosedClip] | None:
    return _find_layout(path) or paired.find(path)


def _find_layout(path: Path) -> Callable[[], PosedClip] | None:
    return next(filter(None, (find(path) for find in FINDERS)), None)


def read_posed_clip(path: str | Path, poses: str | Path | None = None, **options: Any) -> PosedClip:
    """Read a data set's sequence, or a video or frame folder with the trajectory file `poses`.

    `options` are those of `paired.read`. Frames whose pose is not finite are left out.
    """
    check_names(options, READ_OPTIONS)
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder; check the path.")
    if poses is not None and Path(poses) != path:
        return paired.read(path, Path(poses), **options)
    if (read := find_reader(path)) is None:
        raise ValueError(
            f"{path} is in no layout that is known here (see docs/data.md); name one sequence's folder, or put a "
            "trajectory file such as poses.tum beside the frames."
        )
    if options.pop("pose_convention", None):
        raise ValueError(f"{path}: pose_convention goes with a trajectory file; name that file as the poses.")
    try:
        return paired.with_options(read(), **options)
    except (KeyError, IndexError) as error:
        raise ValueError(f"{path} is incomplete: {error!r}; copy or export it again.") from error


def find_posed_clips(root: Path) -> Iterator[Path]:
    """Every sequence at or below `root`, in natural order."""
    if not root.is_dir():
        yield from [root] if find_reader(root) else []
        return
    pose_files = vipe.pose_files(root)
    if not pose_files and _find_layout(root):  # a data set's subfolders are parts of it
        yield root
        return
    videos = paired.videos_with_poses(root)
    is_clip = not pose_files and not videos and paired.find_unnamed(root) is not None
    yield from [root] if is_clip or len(pose_files) == 1 else pose_files
    yield from videos
    yield from sorted(root.glob("[!.]*.r3d"), key=natural_key)
    for name in sorted((entry.name for entry in os.scandir(root) if entry.is_dir()), key=natural_key):
        is_part = (is_clip and name in paired.FRAME_FOLDERS) or sintel.is_duplicate(root / name)
        if name[0] != "." and not is_part:
            yield from find_posed_clips(root / name)
