"""The records of a data set, wherever they are stored: JSON, CSV, Parquet, a `datasets` folder or the Hub."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..files.suffixes import VIDEO_SUFFIXES
from ..files.text import json_list_items, text_lines
from .readers import find_posed_clips
from .readers.common import first_existing
from .row_keys import is_row_key, typed_cell

_PUBLISHED_STEMS = ("vsi_590k", "vsi-590k", "cambrian_s_3m", "cambrian_s_3m_vqa", "manifest")
PUBLISHED_NAMES = tuple(f"{stem}.jsonl" for stem in _PUBLISHED_STEMS)
VIDEO_FOLDER_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")  # the Hub's layout for a folder of videos
TABLE_SUFFIXES = (".jsonl", ".json", ".ndjson", ".csv", ".tsv", ".parquet")
_SAVED_FILES = ("state.json", "dataset_info.json")
_SPLIT_FILES = ("data/*.parquet", "train*.parquet", "test*.parquet", "val*.parquet")
_HUB_NAME = re.compile(r"(?!data/)\w[\w.-]*/\w[\w.-]*")  # data/ is the built-in recipes' own folder
_LINES_ABOVE_HEADER = 20

Record = tuple[str, object]  # where it stands, and the record or its line of JSON


class Records(NamedTuple):
    records: Iterable[Record]
    folder: Path  # where their relative paths start


@dataclass(frozen=True)
class DataChoice:
    """Which part of a data set to read. Without a `split`, `is_held_out` chooses the test split over `train`."""

    split: str | None = None
    config: str | None = None
    is_held_out: bool = False
    root: str | Path | None = None  # where the media are, if not beside the rows


def records_at(path: Path, choice: DataChoice | None = None) -> Records:
    """Those of a file, of a folder that has one, of a Hub data set, or of the posed sequences in a folder."""
    choice = choice or DataChoice()
    if has_splits(path):
        from .arrow_storage import split_records  # `datasets` takes a second to import

        records, folder = Records(*split_records(path, choice))
    elif choice.split or choice.config:
        raise ValueError(f"{path} has no splits or configs; leave out that choice.")
    else:
        records, folder = _plain_records(path)
    return Records(records, Path(choice.root or folder).expanduser().absolute())


def has_splits(path: Path) -> bool:
    """Whether this is a `save_to_disk` folder, a copy of a Hub data set, or such a data set's name."""
    if not path.exists():
        is_name = _HUB_NAME.fullmatch(path.as_posix()) and not path.parent.exists()
        return bool(is_name) and path.suffix.lower() not in (*TABLE_SUFFIXES, *VIDEO_SUFFIXES, ".yaml", ".yml")
    if not path.is_dir() or _table_in(path):
        return False
    is_saved = (path / "dataset_dict.json").exists() or all((path / name).exists() for name in _SAVED_FILES)
    return is_saved or any(any(path.glob(pattern)) for pattern in _SPLIT_FILES)


def is_table(path: Path) -> bool:
    """Whether `path` names rows, as opposed to videos."""
    if path.is_dir():
        return _video_folder_table(path) is not None or has_splits(path)
    return path.suffix.lower() in TABLE_SUFFIXES or has_splits(path)


def _table_in(folder: Path) -> Path | None:
    return first_existing(folder, *PUBLISHED_NAMES) or _video_folder_table(folder)


def _video_folder_table(folder: Path) -> Path | None:
    """Other programs' files have these names too. The Hub's are known by their `file_name` column."""
    file = first_existing(folder, *VIDEO_FOLDER_NAMES)
    return file if file and (file.suffix == ".parquet" or "file_name" in _start_of(file)) else None


def _plain_records(path: Path) -> Records:
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such manifest or data set folder; correct the path (see docs/data.md).")
    if path.is_file() and (path.suffix.lower() in (*VIDEO_SUFFIXES, ".npz", ".r3d") or _is_camera_list(path)):
        return Records([(str(path), {"video": path.name})], path.parent)
    if file := path if path.is_file() else _table_in(path):
        return Records(file_records(file), file.parent)
    if not (found := list(find_posed_clips(path))):
        raise ValueError(f"{path} holds neither a manifest nor a posed sequence in a known layout; see docs/data.md.")
    return Records(((str(clip), {"video": os.path.relpath(clip, path)}) for clip in found), path)


def _is_camera_list(file: Path) -> bool:
    return file.name.startswith("transforms")


def file_records(path: Path) -> Iterator[Record]:
    """JSON and CSV are read here, a row at a time: Arrow would demand one type of each column, and lose the lines."""
    name = str(path)
    if path.suffix.lower() == ".parquet":
        from .arrow_storage import parquet_records

        return parquet_records(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        return _csv_records(path)
    if _start_of(path).lstrip().startswith("["):
        return ((f"{name}, row {number}", item) for number, item in enumerate(json_list_items(path), 1))
    return ((f"{name}, line {number}", line) for number, line in enumerate(text_lines(path), 1) if line.strip())


def _start_of(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:  # a whole list may be on its first line
        return file.read(2**16)


def _csv_records(path: Path) -> Iterator[Record]:
    lines, name = text_lines(path), str(path)
    header_line, separator, header = _find_header(lines, path)
    csv.field_size_limit(2**31 - 1)  # a cell may hold a conversation, or poses
    rows, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), header_line + 1
    try:
        for cells in rows:
            if any(cell.strip() for cell in cells[len(header) :]):
                problem = f"{len(cells)} cells under {len(header)} names; put quotes around text that has {separator!r}"
                yield f"{name}, line {line}", ValueError(problem)
            elif any(map(str.strip, cells)):
                named = zip(header, cells, strict=False)
                yield f"{name}, line {line}", {key: typed_cell(key, cell) for key, cell in named if key}
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: not valid CSV ({error}); check its quotes.") from error


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, list[str]]:
    """The number of the first line that names a known column, its separator, and its names. A title may come first."""
    for number, line in zip(range(1, _LINES_ABOVE_HEADER), lines, strict=False):
        for separator in sorted(",;\t|", key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [cell.strip().lower().replace(" ", "_") for cell in cells]
            if any(map(is_row_key, names)):
                if repeated := [name for name in names if name and names.count(name) > 1]:
                    raise ValueError(f"{path}, line {number}: two columns are called {repeated[0]}; rename one.")
                return number, separator, names
    raise ValueError(f"{path} has no header; name its columns in the first line, such as video,question,answer.")


def as_object(record: object) -> dict[str, object]:
    if isinstance(record, ValueError):  # a row that could not be read, which must not hide the rows after it
        raise record
    if isinstance(record, str):
        try:
            record = json.loads(record)
        except json.JSONDecodeError as error:
            raise ValueError(f"not valid JSON ({error.msg}); write one object on each line") from error
    if not isinstance(record, dict):
        raise ValueError("a row must be a JSON object")
    return record
