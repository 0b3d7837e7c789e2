"""The clips that files, folders and QA manifests name."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..datasets.dialects import MEDIA_KEYS, with_our_keys
from ..datasets.manifest import Row, conversation_of, filled_fields, parse_row, videos_of
from ..datasets.readers import find_reader
from ..datasets.rows import BOUNDS
from ..datasets.storage import DataChoice, as_object, is_table, records_at
from ..files.suffixes import VIDEO_SUFFIXES
from ..geometry.calibration import read_intrinsics
from ..video.finding import find_videos
from .records import OutputFolder


@dataclass(frozen=True, slots=True)
class Job:
    """One clip. `video` is relative to the output folder, and `bounds` has a manifest's keys."""

    video: str
    source: str
    intrinsics: list[list[float]] | None
    bounds: dict[str, float] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """Names its files. It differs for videos of one name, and does not change when the whole tree moves."""
        digest = hashlib.sha256(json.dumps([self.video, self.bounds]).encode()).hexdigest()[:12]
        stem = re.sub(r"[^a-z\d]+", "-", Path(self.video).stem.lower(), flags=re.ASCII)
        return f"{stem[:40]}-{digest}".lstrip("-")


@dataclass(frozen=True)
class Inputs:
    """`choice` is for the manifests. The last two serve clips without their own."""

    paths: Sequence[Path]
    out: OutputFolder
    choice: DataChoice = field(default_factory=DataChoice)
    intrinsics: Any = None
    frame_rate: float | None = None

    @property
    def manifests(self) -> list[Path]:
        return list(filter(is_table, self.paths))

    def jobs(self) -> list[Job]:
        """Each clip once, in the same order on every machine."""
        _matrix.cache_clear()
        jobs: dict[str, Job] = {}
        for job in (*(job for path in self.manifests for _, job in self.rows_of(path) if job), *self._loose_jobs()):
            jobs.setdefault(job.key, job)
        return list(jobs.values())

    def rows_of(self, path: Path) -> Iterator[tuple[dict[str, Any], Job | None]]:
        """A manifest's rows as written, with paths from the output folder, and the clip of each that lacks poses."""
        if path.resolve() == self.out.manifest:
            raise ValueError(f"{path} would be overwritten; choose another --out.")
        records, root = records_at(path, self.choice)
        for origin, line in records:
            try:
                record = as_object(line)
                yield self.with_job(record, parse_row(record, str(root), store=self.out.path / "media"))
            except (ValueError, OSError) as error:
                raise ValueError(f"{origin}: {str(error).rstrip('.')}.") from error

    def with_job(self, record: dict[str, Any], row: Row) -> tuple[dict[str, Any], Job | None]:
        media = Path(row.get("video") or row.get("images", [""])[0])
        # A path without a first folder gives no source of its own.
        source = media.parent.name if row["source"] in ("", ".", "..", media.name) else row["source"]
        has_own_poses = "poses" in row and (row["poses"] != row["video"] or (media.exists() and find_reader(media)))
        is_one_file = "video" in row and "frame_files" not in row and "more_videos" not in row
        needs_poses = is_one_file and not has_own_poses
        written = self._rewritten(record, row, keeps_poses=not needs_poses) | ({"source": source} if source else {})
        if not needs_poses:
            return written, None
        rate = self._rate_of(media)
        written, bounds = rate | written, rate | {key: row[key] for key in BOUNDS if key in row}
        intrinsics = _matrix(json.dumps(row.get("intrinsics", self.intrinsics)))
        return written, Job(written["video"], source, intrinsics, bounds)

    def _rewritten(self, record: dict[str, Any], row: Row, keeps_poses: bool) -> dict[str, Any]:
        """The record with our keys, and with paths from the output folder."""
        relative, videos = self.out.relative, videos_of(row)
        standard, written_as = with_our_keys(filled_fields(record)), {key.lower(): key for key in record}
        files = [list(map(relative, one.get("frame_files", ()))) or relative(one["video"]) for one in videos]
        ours: dict[str, Any] = {"videos": files} if len(files) > 1 else {"video": files[0]} if files else {}
        for key in ("intrinsics", *["poses"] * keeps_poses):
            if key in row:
                ours[key] = relative(row[key]) if isinstance(row[key], str) else row[key]
        if images := list(map(relative, row.get("images", ()))):
            ours |= {"image": images[0]} if "image" in standard and len(images) == 1 else {"images": images}
        turns = standard.get("messages") or standard.get("conversations") or []
        if any(isinstance(turn.get("content"), list) for turn in turns):  # its items may name files, or hold them
            standard.pop("conversations", None)
            standard["messages"] = _messages_without_files(row)
            standard |= {key: row[key] for key in ("start", "end") if key in row}
        left_out = (*ours, *MEDIA_KEYS, "poses", "source")
        empty = {key.lower(): value for key, value in record.items() if value in (None, "", [])}
        kept = standard | {key: value for key, value in empty.items() if key not in standard}
        return ours | {written_as.get(key, key): value for key, value in kept.items() if key not in left_out}

    def _loose_jobs(self) -> Iterator[Job]:
        intrinsics = _matrix(json.dumps(self.intrinsics))
        for path in self.paths:
            if is_table(path):
                continue
            if not path.exists():
                raise FileNotFoundError(f"{path}: no such video, folder or manifest; check the path.")
            videos = list(find_videos(path, skip=self.out.path)) if path.is_dir() else [path]
            if not videos:
                raise ValueError(f"{path} holds no videos ({', '.join(VIDEO_SUFFIXES)}) or frames; check the path.")
            for video in videos:
                folders = video.relative_to(path).parts[:-1]
                source = folders[0] if folders else Path(os.path.abspath(video)).parent.name
                yield Job(self.out.relative(str(video.absolute())), source, intrinsics, self._rate_of(video))

    def _rate_of(self, video: Path) -> dict[str, float]:
        return {"frame_rate": self.frame_rate} if self.frame_rate is not None and video.is_dir() else {}


def _messages_without_files(row: Row) -> list[dict[str, Any]]:
    """Items mark the places of the row's media. Each video after the first keeps its bounds there."""
    later = [{key: one[key] for key in ("start", "end") if key in one} for one in row.get("more_videos", ())]
    messages = conversation_of(row, [{}, *later] if "video" in row else [])
    for item in (item for message in messages for item in message["content"]):
        item.pop("image", None)
        item.update(item.pop("video", {}))
    return messages


@lru_cache(maxsize=256)
def _matrix(given_json: str) -> list[list[float]] | None:
    given = json.loads(given_json)
    return None if given is None else read_intrinsics(given).tolist()
