"""The output folder: one file for each clip, replaced whole after each step, so that a run can stop at any moment."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock

from ..files.fingerprints import fingerprint
from ..files.outputs import check_output
from ..files.text import read_json, write_text
from ..video.frame_folders import list_images, natural_key
from .settings import AnnotationSettings

FORMAT_VERSION = 1
VERDICTS = ACCEPTED, REJECTED, FAILED = "accepted", "rejected", "failed"
_WRITTEN = ("manifest.jsonl", "verdicts.jsonl", "summary.json", "contact-sheet.png", "clips", "poses", "rows")
FINGERPRINT_BYTES = 2**23  # of each clip, at each start of a run


class Rejection(Exception):
    """Its arguments are the reason, which is one of a few phrases, and the particulars."""


@dataclass
class Part:
    """A shot, or a piece of a long one. `poses` has a trajectory file for each segment."""

    start_frame: int
    end_frame: int
    verdict: str | None = None
    reason: str = ""
    detail: str = ""
    screening: dict[str, float] = field(default_factory=dict)
    poses: list[str] = field(default_factory=list)
    frames: int = 0
    posed_frames: int = 0


@dataclass
class Record:
    """`verdict` is None while some part has none. It holds for this `fingerprint` and these known `intrinsics`."""

    video: str
    source: str
    fingerprint: str | None
    intrinsics: list[list[float]] | None
    verdict: str | None = None
    reason: str = ""
    detail: str = ""
    cuts: list[int] | None = None
    parts: list[Part] = field(default_factory=list)
    frame_rate: float | None = None

    @property
    def poses(self) -> list[str]:
        return [file for part in self.parts for file in part.poses]


class OutputFolder:
    def __init__(self, path: Path, settings: AnnotationSettings) -> None:
        """Refuses a folder whose results would be mixed with others, or overwritten. It writes nothing."""
        self.path, self.settings = path.expanduser().resolve(), settings
        self.manifest, self.lock = self.path / "manifest.jsonl", FileLock(self.path / ".lock")
        self._fingerprints: dict[str, str | None] = {}
        self._settings_file = self.path / "annotate.json"
        if self.path.is_file():
            raise FileExistsError(f"{path} is a file; give a folder as --out.")
        if not self._settings_file.exists():
            for name in _WRITTEN:
                check_output(self.path / name)
            return
        stored = read_json(self._settings_file)
        check_output(self._settings_file, lambda _: isinstance(stored, dict) and "format_version" in stored)
        if (version := stored["format_version"]) > FORMAT_VERSION:
            raise ValueError(f"{path} has annotation format version {version}; upgrade cambrian-p.")
        changed = [key for key, value in asdict(settings).items() if stored.get(key, value) != value]
        if changed and any(self.records()):
            before = ", ".join(f"--{key.replace('_', '-')} {stored[key]}" for key in changed)
            raise ValueError(f"{path} was annotated with {before}; use the same settings, or choose another --out.")

    def claim(self) -> None:
        with self.lock:
            write_text(self._settings_file, json.dumps({"format_version": FORMAT_VERSION} | asdict(self.settings)))

    def relative(self, path: str) -> str:
        """Links to folders are followed, since `..` follows them; a link to a file keeps its own name."""
        folder, name = os.path.split(os.path.normpath(path) if path.endswith(("/", ".")) else path)
        return Path(os.path.relpath(os.path.join(os.path.realpath(folder), name), self.path)).as_posix()

    def locate(self, relative: str) -> Path:
        """It needs no `..`, so it is right before the folder exists."""
        return Path(os.path.normpath(self.path / relative))

    def fingerprint(self, video: str) -> str | None:
        """By content, since copying to another machine changes a file's time. None if it cannot be read."""
        if video not in self._fingerprints:
            path = self.locate(video)
            if not os.access(path, os.R_OK):  # opening the video meets the same error, and that becomes its verdict
                return None
            files = list_images(path) if path.is_dir() else [path]
            self._fingerprints[video] = fingerprint(files, FINGERPRINT_BYTES)
        return self._fingerprints[video]

    def load(self, key: str) -> Record | None:
        if not (file := self.path / "clips" / f"{key}.json").exists():
            return None
        values = read_json(file)
        record = Record(**values | {"parts": [Part(**part) for part in values["parts"]]})
        if len(record.fingerprint or "") == 16 and record.fingerprint == _older_fingerprint(self.locate(record.video)):
            record.fingerprint = self.fingerprint(record.video)
            self.save(key, record)
        return record

    def save(self, key: str, record: Record) -> None:
        write_text(self.path / "clips" / f"{key}.json", json.dumps(asdict(record)) + "\n")

    def records(self) -> Iterator[tuple[str, Record]]:
        """Of every run and shard so far. Hidden files are writes that were cut short."""
        for key in sorted(file.stem for file in self.path.glob("clips/[!.]*.json")):
            if record := self.load(key):
                yield key, record


def _older_fingerprint(path: Path) -> str | None:
    """What records from before 0.4.0 hold. It saw only the sizes of a folder's frames, and 48 KB of a file."""
    digest = hashlib.sha256()
    try:
        if path.is_dir():
            files = sorted(list_images(path), key=lambda file: natural_key(file.name))
            digest.update(json.dumps([(file.name, file.stat().st_size) for file in files]).encode())
        else:
            size = path.stat().st_size
            for start in (0, size // 2, max(size - 2**14, 0)) if size else ():
                with path.open("rb") as file:
                    file.seek(start)
                    digest.update(b"%d %b" % (size, file.read(2**14)))
    except OSError:
        return None
    return digest.hexdigest()[:16]
