"""What a batch has to do: for each video, the questions about it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from ...processing.datasets.dialects import PAIRS
from ...processing.datasets.manifest import Row, filled_fields, parse_row
from ...processing.datasets.media import shown_name
from ...processing.datasets.readers import find_reader
from ...processing.datasets.rows import clip_key, forget_clips
from ...processing.datasets.storage import DataChoice, as_object, is_table, records_at
from ...processing.video.finding import find_videos

_STAND_IN_ANSWER = "A"  # also a valid letter, for a row with options
_MEDIA = ("messages", "images", "more_videos", "media_kinds")  # what a row has beside its first video


@dataclass
class Item:
    """One line of the results. Its `row` has `messages` up to the question, unless only a path is wanted."""

    shown: dict[str, Any]  # the video's name, the question and any id
    row: Row
    error: str | None = None


@dataclass
class Task:
    """The items about one clip, by their line in the results."""

    items: dict[int, Item] = field(default_factory=dict)


def find_tasks(source: Path, questions: Sequence[str], out: Path, choice: DataChoice) -> list[Task]:
    """Each of `questions` is asked about each clip once, after the first row that names it."""
    forget_clips()
    tasks: dict[object, Task] = {}
    lines = count()
    for item in _manifest_items(source, choice) if is_table(source) else _folder_items(source, out):
        key = clip_key(item.row) if "video" in item.row else len(tasks)
        extra = [_asking(item, text) for text in questions] if "video" in item.row and key not in tasks else []
        has_line = "messages" in item.row or item.error or not questions
        for one in [item] * bool(has_line) + extra:
            tasks.setdefault(key, Task()).items[next(lines)] = one
    if not tasks:
        raise ValueError(f"{source} has no videos or rows; check the path.")
    return list(tasks.values())


def _asking(item: Item, question: str) -> Item:
    row = {key: value for key, value in item.row.items() if key not in _MEDIA}
    return Item(
        item.shown | {"question": question}, row | {"messages": [{"role": "user", "content": [None, question]}]}
    )


def _folder_items(source: Path, out: Path) -> Iterator[Item]:
    if not source.exists():
        raise FileNotFoundError(f"{source}: no such folder or manifest; check the path.")
    for video in find_videos(source, skip=out) if source.is_dir() else [source]:
        name = video.name if video == source else video.relative_to(source).as_posix()
        yield Item({"video": name, "question": None}, {"video": str(video)})


def _manifest_items(source: Path, choice: DataChoice) -> Iterator[Item]:
    records, root = records_at(source, choice)
    for origin, record in records:
        shown: dict[str, Any] = {"video": None, "question": None}
        try:
            fields = filled_fields(as_object(record))
            shown |= {"id": fields["id"]} if "id" in fields else {}
            row = _row_without_answer(fields, os.fspath(root))
        except ValueError as error:
            yield Item(shown, {}, f"{origin}: {error}.")
            continue
        if "video" in row:
            shown["video"] = shown_name(row["video"], root)
        if "messages" in row:
            shown["question"] = "".join(filter(None, row["messages"][-1]["content"]))
        yield Item(shown, row)


def _row_without_answer(fields: dict[str, Any], root: str) -> Row:
    """Rows for training end with an answer. So a missing one is stood in for, and then any is taken off."""
    turns_key = next((key for key in ("messages", "conversations") if isinstance(fields.get(key), list)), None)
    question_key = next((key for key in PAIRS if key in fields), None)
    if turns_key:
        fields[turns_key] = [*fields[turns_key], {"role": "assistant", "content": _STAND_IN_ANSWER}]
    elif question_key:
        fields = {key: value for key, value in fields.items() if key not in PAIRS[question_key]}
        fields[PAIRS[question_key][0]] = _STAND_IN_ANSWER
    row = parse_row(fields, root)
    while "messages" in row and row["messages"][-1]["role"] == "assistant":
        row["messages"].pop()
    if row.get("poses") != row.get("video") or not find_reader(Path(row.get("video", ""))):
        row.pop("poses", None)  # only a data set's sequence needs its reader, to find the frames
    return row
