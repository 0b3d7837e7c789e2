"""The rows of a run: read from manifests and folders, joined to their poses, and kept in a memory-mapped table."""

import hashlib
import json
import os
import random
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset

from ...processing.datasets.arrow_storage import dataset_records
from ...processing.datasets.manifest import Row, describe_unused, parse_row, videos_of
from ...processing.datasets.pose_lookup import PoseJoin
from ...processing.datasets.pose_sampling import DynamicSampling
from ...processing.datasets.rows import forget_clips, row_files
from ...processing.datasets.storage import DataChoice, Record, as_object, records_at
from ...processing.files.fingerprints import digest_of, fingerprint
from ...processing.files.text import read_json
from ..settings import build
from .generated import RoomSettings, room_records

KINDS = ("joint", "pose-only", "QA-only video", "image-only", "text-only")
JOINT, POSE_ONLY, QA_ONLY, IMAGE_ONLY, TEXT_ONLY = range(len(KINDS))
SCHEMA = pa.schema({"row": pa.large_string(), "kind": pa.int8(), "clip": pa.int32()})


@dataclass
class DatasetSettings:
    """One entry of a recipe's `datasets`; docs/data.md describes the keys."""

    path: str = ""
    rooms: dict | None = None
    split: str | None = None
    config: str | None = None
    root: str | None = None
    scans: dict | None = None
    pseudo_poses: str | None = None
    sources: list | dict | str | None = None
    exclude_sources: list = field(default_factory=list)
    skip_missing: bool = False
    fraction: float = 1.0
    max_rows: int | None = None
    posed_fraction: float = 1.0
    use_text: bool = True
    repeat: int = 1
    sampling: dict | None = None

    def __post_init__(self) -> None:
        if bool(self.path) == bool(self.rooms):
            raise ValueError("Each entry of `datasets` needs a `path`, or `rooms` to generate, and not both.")
        if self.rooms:
            build(RoomSettings, self.rooms, "rooms")
        if not (0 < self.fraction <= 1 and 0 <= self.posed_fraction <= 1 and self.repeat >= 1):
            raise ValueError(f"{self.path}: fraction and posed_fraction run from 0 to 1, and repeat starts at 1.")
        if self.sampling is not None:
            build(DynamicSampling, self.sampling, f"{self.path}: sampling")
        if isinstance(self.sources, str):
            self.sources = read_json(Path(self.sources)) if self.sources.endswith(".json") else [self.sources]
        if isinstance(self.sources, dict):
            self.sources = [name for name, kept in self.sources.items() if kept and not name.startswith("_")]


@dataclass
class Mixture:
    """`table` has each row as JSON, its position in `KINDS`, and a number shared by the rows of one posed clip."""

    table: Dataset
    bad_rows: list[str]
    notes: Counter[str]
    unused_keys: set[str]

    def remarks(self) -> list[str]:
        """What was left out of the rows, a line each."""
        return [*(f"{count:,} rows {note}" for note, count in self.notes.items()), *describe_unused(self.unused_keys)]

    def fingerprint(self) -> str:
        """Of the rows and of their files' content. Moving the data does not change it."""
        files: dict[str, int] = {}
        rows = hashlib.sha256()
        for batch in self.table.select_columns("row").iter(10_000):
            for row in map(json.loads, batch["row"]):
                numbers = [files.setdefault(path, len(files)) for path in row_files(row)]
                # Not the source either, which only chooses rows and by default is part of a path.
                rest = _without_paths(row, "origin", "source")
                if "more_videos" in row:
                    rest["more_videos"] = list(map(_without_paths, row["more_videos"]))
                rows.update(digest_of([numbers, rest]).encode())
        return digest_of([rows.hexdigest(), fingerprint(files)])


def _without_paths(row: Row, *others: str) -> Row:
    paths = [key for key in ("poses", "intrinsics") if isinstance(row.get(key), str)]
    return {key: value for key, value in row.items() if key not in ("video", "frame_files", "images", *paths, *others)}


def dataset_settings(entries: Iterable[Any], where: str = "datasets") -> list[DatasetSettings]:
    return [build(DatasetSettings, {"path": one} if isinstance(one, str) else one, where) for one in entries]


def load_mixture(
    datasets: list[DatasetSettings], seed: int, records: Iterable[Any] | None = None, is_held_out: bool = False
) -> Mixture:
    """`records` may stand in for the file of a single entry. `is_held_out` makes the test split the default."""
    forget_clips()
    unused: set[str] = set()
    bad_rows: list[str] = []
    notes: Counter[str] = Counter()
    clips: dict[int, int] = {}
    chosen, start = [], 0
    handle, file = tempfile.mkstemp(".arrow", dir=_scratch().name)
    with open(handle, "wb") as sink, pa.ipc.new_stream(sink, SCHEMA) as writer:
        for number, settings in enumerate(datasets):
            found, root = _records(settings, records, is_held_out)
            rows = _rows(settings, found, root, random.Random(f"{seed} {number}"), bad_rows, notes, unused)
            kinds: list[int] = []
            entries = ((json.dumps(row), _kind(row), _clip_number(row, clips)) for row in rows)
            while chunk := list(islice(entries, 10_000)):
                columns = list(zip(*chunk, strict=True))
                kinds += columns[1]
                writer.write_batch(pa.record_batch(columns, schema=SCHEMA))
            kept = np.arange(len(kinds))
            if settings.max_rows is not None:  # posed rows first, as in the paper's sample of Cambrian-S-3M
                ranks = (np.array(kinds) > POSE_ONLY) + np.random.default_rng([seed, number]).random(len(kinds))
                kept = np.sort(np.argsort(ranks)[: settings.max_rows])
            chosen.append(start + np.tile(kept, settings.repeat))
            start += len(kinds)
    table, order = Dataset.from_file(file), np.concatenate([np.zeros(0, int), *chosen])
    if not np.array_equal(order, np.arange(start)):
        table = table.select(order, keep_in_memory=True)
    return Mixture(table, bad_rows, notes, unused)


def column(table: Dataset, name: str) -> np.ndarray:
    return table.select_columns(name).with_format("arrow")[:][name].to_numpy()


def count_kinds(table: Dataset) -> dict[str, int]:
    return dict(zip(KINDS, np.bincount(column(table, "kind"), minlength=len(KINDS)).tolist(), strict=True))


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="cambrian-p-", ignore_cleanup_errors=True)  # Windows keeps mapped files


def _is_posed(row: Row) -> bool:
    return "poses" in row and "ignore_poses" not in row


def _clip_number(row: Row, numbers: dict[int, int]) -> int:
    """The same for the rows of one posed clip, and -1 for a row without poses."""
    return numbers.setdefault(hash((row["video"], str(row["poses"]))), len(numbers)) if _is_posed(row) else -1


def _has_its_media(row: Row) -> bool:
    return all(map(os.path.exists, [*row.get("images", ()), *(video["video"] for video in videos_of(row))]))


def _kind(row: Row) -> int:
    if _is_posed(row):
        return JOINT if "messages" in row else POSE_ONLY
    if "video" in row:
        return QA_ONLY
    return IMAGE_ONLY if "images" in row else TEXT_ONLY


def _records(settings: DatasetSettings, given: Iterable[Any] | None, is_held_out: bool) -> tuple[Iterable[Record], str]:
    """An entry's records, and the folder where their paths start."""
    if settings.rooms:
        return room_records(RoomSettings(**settings.rooms)), os.getcwd()
    if isinstance(given, Dataset):
        return dataset_records(given, settings.path), os.getcwd()
    if given is not None:
        return ((f"{settings.path}, row {number}", record) for number, record in enumerate(given, 1)), os.getcwd()
    choice = DataChoice(settings.split, settings.config, is_held_out, settings.root)
    records, folder = records_at(Path(settings.path).expanduser(), choice)
    return records, str(folder)


def _rows(
    settings: DatasetSettings,
    records: Iterable[Record],
    root: str,
    rng: random.Random,
    bad_rows: list[str],
    notes: Counter[str],
    unused: set[str],
) -> Iterator[Row]:
    join = PoseJoin(settings.scans or {}, settings.pseudo_poses)
    wanted = None if settings.sources is None else {name.lower() for name in settings.sources}
    unwanted = {name.lower() for name in settings.exclude_sources}
    for origin, record in records:
        drawn, drawn_for_pose = rng.random(), rng.random()
        try:
            row: Row = as_object(record) if settings.rooms else parse_row(record, root, unused)
        except ValueError as error:
            bad_rows.append(f"{origin}: {error}.")
            continue
        source = row["source"].lower()
        if source in unwanted or (wanted is not None and source not in wanted):
            notes["left out by source"] += 1
            continue
        if not join.add_poses(row):
            notes["QA-only because their scan was not found"] += 1
        if settings.skip_missing and not _has_its_media(row):
            notes["left out because their media are missing"] += 1
            continue
        if drawn_for_pose >= settings.posed_fraction:
            row["ignore_poses"] = True  # its frames stay the same, so only the supervision differs
        if not settings.use_text:
            row.pop("messages", None)
        if drawn < settings.fraction and (_is_posed(row) or "messages" in row):
            yield row | {"origin": origin, "sampling": settings.sampling}
