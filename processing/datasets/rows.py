"""Opening the frames and poses that a manifest's row names."""

import json
from functools import lru_cache
from pathlib import Path

from ..video.opening import open_video
from ..video.sampling import frames_between
from ..video.sources import FrameSource
from .manifest import Row
from .readers import READ_OPTIONS, read_posed_clip
from .readers.paired import files_beside
from .record import PosedClip

BOUNDS = ("start", "end", "start_frame", "end_frame", "frame_rate")  # which frames of its video a row has


def clip_bounds(row: Row, source: FrameSource) -> tuple[int, int]:
    first, last = 0, len(source) - 1
    if "start_frame" in row or "end_frame" in row:
        first, last = row.get("start_frame", first), min(row.get("end_frame", last), last)
    elif "start" in row or "end" in row:
        first, last = frames_between(source, row.get("start"), row.get("end"))
    if not 0 <= first <= last:
        raise ValueError(f"{source.name} has no frames between the row's start and end; correct them.")
    return int(first), int(last)


def open_frames(row: Row) -> FrameSource:
    """Without reading its poses, unless they come with the frames as a data set's do."""
    if row.get("poses") == row["video"]:
        return open_posed(row).frames
    return open_video(row["video"], frame_rate=row.get("frame_rate"))


def open_posed(row: Row) -> PosedClip:
    if "room" in row:
        from .rooms.room import Room  # its compiler takes a second to import

        return Room(**row["room"] | {"size_hw": tuple(row["room"]["size_hw"])}).posed
    options = {key: row[key] for key in READ_OPTIONS if key in row}
    return _open_posed(row["video"], row["poses"], json.dumps(options))


def row_files(row: Row) -> list[str]:
    """The files and folders that a row names."""
    if "room" in row:
        return []
    named = [row.get(key) for key in ("video", "poses", "intrinsics")]
    if row.get("poses") == row.get("video", ""):
        named += map(str, files_beside(Path(row["video"])))
    return [*dict.fromkeys(path for path in named if isinstance(path, str)), *row.get("images", ())]


def forget_clips() -> None:
    """A run reads each clip's poses once. The next run in the same process must see any change to the files."""
    _open_posed.cache_clear()


@lru_cache(maxsize=256)
def _open_posed(video: str, poses: str, options: str) -> PosedClip:
    return read_posed_clip(video, poses, **json.loads(options))
