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

from ..datasets.manifest import Row, as_object, manifest_records, parse_row
from ..datasets.readers import find_reader
from ..datasets.rows import BOUNDS
from ..files.suffixes import VIDEO_SUFFIXES
from ..geometry.calibration import read_intrinsics
from ..video.frame_folders import list_images, natural_key
from .quality import MIN_POSES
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
    """`root` is where a manifest's media are, if not beside it. The last two serve clips without their own."""

    paths: Sequence[Path]
    out: OutputFolder
    root: Path | None = None
    intrinsics: Any = None
    frame_rate: float | None = None

    @property
    def manifests(self) -> list[Path]:
        return list(filter(_is_manifest, self.paths))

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
        root = str((self.root or path.parent).expanduser().absolute())
        for origin, line in manifest_records(path):
            try:
                record = as_object(line)
                yield self.with_job(record, parse_row(record, root))
            except (ValueError, OSError) as error:
                raise ValueError(f"{origin}: {str(error).rstrip('.')}.") from error

    def with_job(self, record: dict[str, Any], row: Row) -> tuple[dict[str, Any], Job | None]:
        media = Path(row.get("video") or row.get("images", [""])[0])
        # A path without a first folder gives no source of its own.
        source = media.parent.name if row["source"] in ("", ".", "..", media.name) else row["source"]
        has_own_poses = "poses" in row and (row["poses"] != row["video"] or (media.exists() and find_reader(media)))
        needs_poses = "video" in row and not has_own_poses
        ours: dict[str, Any] = {
            key: self.out.relative(row[key])
            for key in ("video", "intrinsics", *["poses"] * (not needs_poses))
            if isinstance(row.get(key), str)
        }
        for key in {"image", "images"} & {key.lower() for key in record} if "images" in row else ():
            images = [self.out.relative(image) for image in row["images"]]
            ours[key] = images[0] if key == "image" and len(images) == 1 else images
        kept = {key: value for key, value in record.items() if key.lower() not in (*ours, "videos", "poses", "source")}
        written = ours | kept | ({"source": source} if source else {})
        if not needs_poses:
            return written, None
        rate = self._rate_of(media)
        written, bounds = rate | written, rate | {key: row[key] for key in BOUNDS if key in row}
        return written, Job(ours["video"], source, _matrix(json.dumps(row.get("intrinsics", self.intrinsics))), bounds)

    def _loose_jobs(self) -> Iterator[Job]:
        intrinsics = _matrix(json.dumps(self.intrinsics))
        for path in self.paths:
            if not path.exists():
                raise FileNotFoundError(f"{path}: no such video, folder or manifest; check the path.")
            if _is_manifest(path):
                continue
            videos = list(self._videos(path, set())) if path.is_dir() else [path]
            if not videos:
                raise ValueError(f"{path} holds no videos ({', '.join(VIDEO_SUFFIXES)}) or frames; check the path.")
            for video in videos:
                folders = video.relative_to(path).parts[:-1]
                source = folders[0] if folders else Path(os.path.abspath(video)).parent.name
                yield Job(self.out.relative(str(video.absolute())), source, intrinsics, self._rate_of(video))

    def _rate_of(self, video: Path) -> dict[str, float]:
        return {"frame_rate": self.frame_rate} if self.frame_rate is not None and video.is_dir() else {}

    def _videos(self, folder: Path, seen: set[Path]) -> Iterator[Path]:
        """Video files and folders of frames, at any depth."""
        seen.add(folder.resolve())
        entries = sorted(sorted(path for path in folder.iterdir() if path.name[0] != "."), key=natural_key)
        videos = [path for path in entries if path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()]
        yield from videos
        stems = {video.stem for video in videos}  # a picture with a video's name is its thumbnail
        if sum(image.stem not in stems for image in list_images(folder)) >= MIN_POSES:
            yield folder
        for path in entries:
            if path.is_dir() and path.resolve() not in seen and path.resolve() != self.out.path:
                yield from self._videos(path, seen)


def _is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".json", ".ndjson") and not path.is_dir()


@lru_cache(maxsize=256)
def _matrix(given_json: str) -> list[list[float]] | None:
    given = json.loads(given_json)
    return None if given is None else read_intrinsics(given).tolist()
