"""MapAnything's WAI format."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...files.text import read_json
from ...geometry.formats.reading import from_transforms
from ...geometry.transforms import inverse
from ..record import PosedClip, posed_clip
from .common import Reader, depth_reader, first_existing, stored_frames

METRIC_SETS = {
    *("paralleldomain4d", "tav2_wb", "tartanairv2-wb", "mvs_synth", "spring", "sailvos3d", "mpsd", "unrealstereo4k"),
    *("dynamicreplica", "dynamic_replica", "eth3d"),
}
THRESHOLDS = {"unrealstereo4k": 0.25, "dynamicreplica": 0.3, "dynamic_replica": 0.3, "eth3d": 0.3}
DEFAULT_THRESHOLD = 0.15


def find(path: Path) -> Reader | None:
    names = ("scene_meta.json", "scene_meta_distorted.json")
    meta = first_existing(path, *names) or first_existing(path / path.name, *names)
    return partial(read, meta) if meta else None


def read(meta: Path) -> PosedClip:
    folder, stored = meta.parent, {"camera_convention": "opencv"} | read_json(meta)
    values = from_transforms(stored, meta)
    name = stored.get("dataset_name", "").lower()
    good = np.array([not frame.get("is_bad") for frame in values["frames"]])
    overlaps = sorted(folder.glob("covisibility/v0/*.npy"))
    # The matrix has a row for each frame, or for each good one. The clip's frames are made to match it.
    rows = len(np.load(overlaps[0], mmap_mode="r", allow_pickle=False)) if overlaps else len(good)
    if rows not in (len(good), good.sum()):
        raise ValueError(f"{overlaps[0]} has {rows} rows for {len(good)} frames; compute it again.")
    kept = np.arange(rows) if rows == len(good) else np.flatnonzero(good)
    records = [values["frames"][position] for position in kept]
    frames = stored_frames([folder / record.get("image", record["file_path"]) for record in records], folder)
    poses = np.where(good[:, None, None], inverse(values["world_from_camera"]), np.nan)[kept]
    depth = depth_reader(lambda index: folder / records[index]["depth"] if "depth" in records[index] else None)
    is_metric = values["is_metric"] if "scale_type" in stored else name in METRIC_SETS
    distortion = np.array(values["distortion"])[kept]
    clip = posed_clip("wai", frames, poses, values["intrinsics"][kept], is_metric, None, depth, distortion)
    return replace(clip, covisibility=(overlaps[0], THRESHOLDS.get(name, DEFAULT_THRESHOLD))) if overlaps else clip
