"""The output of structure from motion: COLMAP models and `transforms.json`. Their scale is arbitrary."""

from functools import partial
from pathlib import Path

import numpy as np

from ...files.text import read_json
from ...geometry.formats.colmap import is_colmap_model, read_colmap
from ...geometry.formats.reading import frame_intrinsics, from_transforms
from ...geometry.transforms import inverse
from ..record import PosedClip, posed_clip
from .common import Reader, depth_reader, first_existing, resized_intrinsics, stored_frames


def find_transforms(path: Path) -> Reader | None:
    file = path if path.suffix == ".json" else first_existing(path, "transforms.json", "transforms_train.json")
    return partial(read_transforms, file) if file else None


def read_transforms(file: Path) -> PosedClip:
    values, folder = from_transforms(read_json(file), file), file.parent
    records = values["frames"]
    files = [folder / record["file_path"].replace("\\", "/") for record in records]
    frames = stored_frames([path if path.suffix else path.with_suffix(".png") for path in files], folder)
    size = {} if "w" in records[0] else dict(zip("hw", frames.size_hw, strict=True))
    intrinsics = np.array([frame_intrinsics(size | record) for record in records])
    if values["size_hw"] is not None:
        intrinsics = resized_intrinsics(intrinsics, values["size_hw"], frames)
    depth = depth_reader(lambda index: folder / records[index].get("depth_file_path", ""), 1000)
    camera_from_world = inverse(values["world_from_camera"])
    is_metric, distortion = values["is_metric"], values["distortion"]
    return posed_clip("transforms", frames, camera_from_world, intrinsics, is_metric, None, depth, distortion)


def find_colmap(path: Path) -> Reader | None:
    if is_colmap_model(path):
        images = first_existing(path, "images", "../images", "../../images")
        return partial(read_colmap_clip, path, images) if images else None
    if not (path / "images").is_dir():
        return None
    models = (path / "sparse/0", path / "colmap/sparse/0", *sorted(path.iterdir()))
    return next((partial(read_colmap_clip, model, path / "images") for model in models if is_colmap_model(model)), None)


def read_colmap_clip(folder: Path, images: Path) -> PosedClip:
    model = read_colmap(folder)
    frames = stored_frames([images / name for name in model.names], images)
    intrinsics = resized_intrinsics(model.intrinsics, model.size_hw, frames)
    return posed_clip("colmap", frames, model.camera_from_world, intrinsics, False, distortion=model.distortion)
