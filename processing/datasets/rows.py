"""Opening the frames and poses that a manifest's row names."""

import json
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..video.opening import open_video
from ..video.sampling import frames_between
from ..video.sources import FrameSource
from .manifest import Row, parse_row, videos_of
from .readers import READ_OPTIONS, paired, read_posed_clip
from .record import PosedClip
from .storage import DataChoice, records_at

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
    return open_video(row.get("frame_files") or row["video"], frame_rate=row.get("frame_rate"))


def open_posed(row: Row) -> PosedClip:
    if "room" in row:
        from .rooms.room import Room  # its compiler takes a second to import

        return Room(**row["room"] | {"size_hw": tuple(row["room"]["size_hw"])}).posed
    options = {key: row[key] for key in READ_OPTIONS if key in row}
    if isinstance(row["poses"], list) or "frame_files" in row:
        return paired.read(row.get("frame_files") or Path(row["video"]), row["poses"], **options)
    return _open_posed(row["video"], row["poses"], json.dumps(options))


def open_bounded(row: Row) -> PosedClip:
    """`open_posed`, narrowed to the row's start and end."""
    clip = open_posed(row)
    frames = clip.frames.between(*clip_bounds(row, clip.frames))
    return replace(clip.select(np.isin(clip.frame_indices, frames.span)), frames=frames)


def posed_rows(path: Path, choice: DataChoice | None = None) -> tuple[list[Row], Path]:
    """A row for each posed clip that training would find there, and the folder where their paths start."""
    forget_clips()
    (records, folder), found = records_at(path, choice), {}
    for origin, record in records:
        try:
            row = parse_row(record, str(folder))
        except ValueError as error:
            raise ValueError(f"{origin}: {error}.") from error
        if "poses" in row:
            found[clip_key(row), str(row["poses"])] = row | {"origin": origin}
    if not found:
        raise ValueError(f"{path} has no row with poses; see docs/data.md.")
    return list(found.values()), folder


def clip_key(row: Row) -> str:
    """The same for rows whose first video has the same frames."""
    return json.dumps([row.get(key) for key in ("video", "frame_files", *BOUNDS)])


def row_files(row: Row) -> list[str]:
    """The files and folders that a row names."""
    if "room" in row:
        return []
    named = [row.get(key) for key in ("video", "poses", "intrinsics")]
    named += [file for video in videos_of(row) for file in video.get("frame_files", [video["video"]])]
    if row.get("poses") == row.get("video", ""):
        named += map(str, paired.files_beside(Path(row["video"])))
    return [*dict.fromkeys(path for path in named if isinstance(path, str)), *row.get("images", ())]


def forget_clips() -> None:
    """A run reads each clip's poses once. The next run in the same process must see any change to the files."""
    _open_posed.cache_clear()


@lru_cache(maxsize=256)
def _open_posed(video: str, poses: str, options: str) -> PosedClip:
    return read_posed_clip(video, poses, **json.loads(options))
