"""Which frames of which sequences the pose benchmarks use (paper, Section 5.1)."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...processing.datasets.readers import read_posed_clip
from ...processing.datasets.readers.common import first_existing
from ...processing.datasets.record import PosedClip
from ...processing.datasets.rows import open_bounded, posed_rows
from ...processing.datasets.storage import DataChoice
from ...processing.geometry.trajectory import Trajectory
from ...processing.geometry.transforms import inverse, is_finite
from ...processing.video.sources import FrameSource, ImageSequence, Selection

FRAMES, STRIDE = 90, 3
SINTEL = (
    *("alley_2", "ambush_4", "ambush_5", "ambush_6", "cave_2", "cave_4", "market_2", "market_5", "market_6"),
    *("shaman_3", "sleeping_1", "sleeping_2", "temple_2", "temple_3"),
)
TUM_DYNAMIC = tuple(
    f"rgbd_dataset_freiburg3_{people}_{motion}"
    for people in ("sitting", "walking")
    for motion in ("static", "xyz", "halfsphere", "rpy")
)
SCANNET_TEST = tuple(f"scene{number:04d}_00" for number in range(707, 807))
_PREPARED = {"color_90": "pose_90.txt", "rgb_90": "groundtruth_90.txt"}  # MonST3R's folders


@dataclass(frozen=True)
class PoseSequence:
    frames: FrameSource
    world_from_camera: np.ndarray


def sequences(
    protocol: str, root: Path, frames: int | None = None, stride: int | None = None
) -> Iterator[tuple[str, Callable[[], PoseSequence]]]:
    """Each sequence's name and a way to read it, which raises if it has to be left out."""
    if not root.exists():
        raise FileNotFoundError(f"{root}: no such folder; check the path.")
    is_strided = protocol in ("scannet", "tum")
    chosen = slice(0, None, stride or (STRIDE if is_strided else 1)), frames or (FRAMES if is_strided else None)
    if protocol == "any":
        for name, read in posed_clips(root):
            yield name, partial(_from_clip, read, *chosen)
        return
    names, parents = {
        "scannet": (SCANNET_TEST, ("scans_test", ".")),
        "tum": (TUM_DYNAMIC, (".",)),
        "sintel": (SINTEL, ("training/final", "final", ".")),
    }[protocol]
    folder = first_existing(root, *parents) or root
    others = {path.name for path in folder.glob("*/")} - set(names)
    for name in names:
        yield name, partial(_read, folder / name, *chosen)
    for name in sorted(others):
        yield name, partial(_refuse, f"not one of the protocol's {len(names)} sequences")


def _refuse(reason: str) -> PoseSequence:
    raise ValueError(reason)


def posed_clips(path: Path) -> Iterator[tuple[str, Callable[[], PosedClip]]]:
    """Each posed clip that training would find there, once, with a name and a way to read it."""
    rows, folder = posed_rows(path, DataChoice(is_held_out=True))
    names: Counter[str] = Counter()
    for row in rows:
        name = Path(os.path.relpath(row["video"], folder)).as_posix()
        names[name] += 1
        shown = folder.resolve().name if name == "." else name
        yield f"{shown} ({names[name]})" if names[name] > 1 else shown, partial(open_bounded, row)


def _read(path: Path, stride: slice, count: int | None) -> PoseSequence:
    if not path.exists():
        raise FileNotFoundError("not found")
    if (images := first_existing(path, *_PREPARED)) is None:
        return _from_clip(partial(read_posed_clip, path), stride, count)
    if stride.step != STRIDE:
        raise ValueError(f"{images.name} holds every third frame, so it takes no other --stride")
    frames = ImageSequence.from_folder(images, use_exif=False)
    truth = Trajectory.load(path / _PREPARED[images.name]).world_from_camera
    if len(truth) != len(frames):
        raise ValueError(f"{len(frames)} images but {len(truth)} poses")
    return _checked(Selection(frames, np.arange(len(frames))[:count]), truth[:count])


def _from_clip(read: Callable[[], PosedClip], stride: slice, count: int | None) -> PoseSequence:
    clip = read()
    # ScanNet's protocol counts the frames where tracking was lost. The others count posed frames.
    indices = (np.array(clip.frames.span) if clip.format == "scannet" else clip.frame_indices)[stride][:count]
    poses = np.full((len(clip.frames), 4, 4), np.nan)
    poses[clip.frame_indices] = inverse(clip.camera_from_world)
    return _checked(Selection(clip.frames, indices), poses[indices])


def _checked(frames: FrameSource, truth: np.ndarray) -> PoseSequence:
    if lost := (~is_finite(truth)).sum():
        raise ValueError(f"{lost} of its {len(truth)} poses are not finite, so published figures leave it out too")
    if len(truth) < 3:
        raise ValueError(f"only {len(truth)} posed frames")
    return PoseSequence(frames, truth)
