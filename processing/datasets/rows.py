"""Opening the frames and poses that a manifest's row names."""

import json
import os
from functools import lru_cache

import numpy as np

from ..frames import FrameSource
from . import read_posed_clip
from .manifest import Row
from .record import PosedClip


def clip_bounds(row: Row, source: FrameSource) -> tuple[int, int]:
    first, last = 0, len(source) - 1
    if "start_frame" in row or "end_frame" in row:
        first, last = row.get("start_frame", first), min(row.get("end_frame", last), last)
    elif "start" in row or "end" in row:
        times = source.timestamps - source.timestamps[0]
        first, last = np.searchsorted(times, np.add([row.get("start", 0), row.get("end", np.inf)], 1e-6), "right") - 1
    if not 0 <= first <= last or row.get("start", 0) > source.duration:
        raise ValueError(f"{source.name} has no frames between the row's start and end; correct them.")
    return int(first), int(last)


def open_posed(row: Row) -> PosedClip:
    if "room" in row:
        from ..rooms.room import Room  # its compiler takes a second to import

        return Room(**row["room"] | {"size_hw": tuple(row["room"]["size_hw"])}).posed
    options = {key: row[key] for key in ("intrinsics", "is_metric", "pose_convention") if key in row}
    modified = os.path.exists(row["poses"]) and os.stat(row["poses"]).st_mtime_ns
    return _open_posed(row["video"], row["poses"], json.dumps(options), modified)


@lru_cache(maxsize=256)
def _open_posed(video: str, poses: str, options: str, modified: int) -> PosedClip:
    return read_posed_clip(video, poses, **json.loads(options))
