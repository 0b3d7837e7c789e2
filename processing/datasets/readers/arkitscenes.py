"""ARKitScenes: raw, which is often sideways and has fewer poses than images, and processed."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ...files.tables import read_table
from ...geometry.formats.reading import read_arrays
from ...geometry.transforms import from_quaternions, interpolate, inverse, pinhole
from ...video.frame_folders import list_images
from ...video.sources import FrameLoader, ImageSequence
from ..record import PosedClip, posed_clip
from .common import Reader, depth_reader, first_existing, stored_frames
from .scannetpp import METADATA


class TurnedImages(ImageSequence):
    quarter_turns = 0  # anticlockwise

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        return (partial(lambda load: np.rot90(load(), self.quarter_turns), load) for load in super().loaders(indices))


def find(path: Path) -> Reader | None:
    if (path / "vga_wide").is_dir() and (metadata := first_existing(path, *METADATA)):
        return partial(read_processed, metadata)
    images = first_existing(path, "vga_wide", "lowres_wide")
    return partial(read_raw, images) if images and (path / "lowres_wide.traj").is_file() else None


def _time(name: str | Path) -> float:
    return float(Path(name).stem.rpartition("_")[2])


def read_processed(metadata: Path) -> PosedClip:
    folder, arrays = metadata.parent, read_arrays(metadata, ("images", "trajectories", "intrinsics"))
    order = np.argsort([_time(name) for name in arrays["images"]])
    files = [(folder / "vga_wide" / name).with_suffix(".jpg") for name in arrays["images"][order]]
    frames = stored_frames(files, folder, [_time(file) for file in files])
    depth = depth_reader(lambda index: folder / "lowres_depth" / f"{files[index].stem}.png", 1000)
    intrinsics = pinhole(*arrays["intrinsics"][order, 2:].T)
    return posed_clip("arkitscenes", frames, inverse(arrays["trajectories"][order]), intrinsics, True, depth=depth)


def read_raw(images: Path) -> PosedClip:
    folder = images.parent
    table = read_table(folder / "lowres_wide.traj")
    track = inverse(from_quaternions(Rotation.from_rotvec(table[:, 1:4]).as_quat(), table[:, 4:]))
    track_times = table[:, 0].round(3)
    cameras = {round(_time(file) * 1000): file for file in (folder / f"{images.name}_intrinsics").glob("*.pincam")}
    files, values = [], []
    for file in sorted(list_images(images), key=_time):
        millisecond = round(_time(file) * 1000)
        camera = next((cameras[millisecond + slip] for slip in (0, -1, 1) if millisecond + slip in cameras), None)
        if camera and track_times[0] <= _time(file) <= track_times[-1]:
            files.append(file)
            values.append(read_table(camera)[0])
    frames = TurnedImages(files, str(folder), [_time(file) for file in files], use_exif=False)
    camera_from_world = inverse(interpolate(track_times, track, frames.timestamps))

    # World up is +z. The sky is on the side of the image that points up most.
    top, right = -track[:, 2, 1].mean(), track[:, 2, 0].mean()
    frames.quarter_turns = turns = (1 if right > 0 else 3) if abs(top) < abs(right) else (2 if top < 0 else 0)
    width, height, fx, fy, cx, cy = np.array(values).T
    for _ in range(turns):
        camera_from_world = camera_from_world[:, [1, 0, 2, 3]] * np.array([[1], [-1], [1], [1]])
        width, height, fx, fy, cx, cy = height, width, fy, fx, cy, width - cx
    stored_depth = depth_reader(lambda index: folder / "lowres_depth" / files[index].name, 1000)

    def depth(index: int) -> np.ndarray | None:
        return None if (stored := stored_depth(index)) is None else np.rot90(stored, turns)

    return posed_clip("arkitscenes", frames, camera_from_world, pinhole(fx, fy, cx, cy), True, depth=depth)
