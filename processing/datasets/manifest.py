"""Rows of a manifest: ours, and the `conversations` form of VSI-590K and Cambrian-S-3M."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..files.suffixes import VIDEO_SUFFIXES
from ..files.text import read_json, text_lines
from .readers import find_posed_clips
from .readers.common import first_existing
from .row_keys import OPTIONS, unused_keys

FORMAT_VERSION = 1
_PUBLISHED_STEMS = ("vsi_590k", "vsi-590k", "cambrian_s_3m", "cambrian_s_3m_vqa", "manifest")
PUBLISHED_NAMES = tuple(f"{stem}.jsonl" for stem in _PUBLISHED_STEMS)
_ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
_PLACEHOLDER = re.compile(r"<(?:image|video)>\s?")

Row = dict[str, Any]


def manifest_records(path: Path) -> Iterator[tuple[str, Any]]:
    """Each record, or its line of JSON, with where it stands."""
    first = next((line.strip() for line in text_lines(path) if line.strip()), "")
    if first.startswith("["):
        yield from ((f"{path}, row {number}", record) for number, record in enumerate(read_json(path), 1))
    else:
        name = str(path)
        yield from ((f"{name}, line {number}", line) for number, line in enumerate(text_lines(path), 1) if line.strip())


def as_object(record: object) -> dict[str, Any]:
    if isinstance(record, str):
        try:
            record = json.loads(record)
        except json.JSONDecodeError as error:
            raise ValueError(f"not valid JSON ({error.msg}); write one object on each line") from error
    if not isinstance(record, dict):
        raise ValueError("a row must be a JSON object")
    return record


def records_at(path: Path) -> tuple[Iterable[tuple[str, Any]], Path]:
    """Those of a manifest, of a folder that has one, or of the sequences in a folder; and where their paths start."""
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such manifest or data set folder; correct the path (see docs/data.md).")
    if path.is_file() and (path.suffix.lower() in (*VIDEO_SUFFIXES, ".npz") or path.name.startswith("transforms")):
        return [(str(path), {"video": path.name})], path.parent
    if manifest := path if path.is_file() else first_existing(path, *PUBLISHED_NAMES):
        return manifest_records(manifest), manifest.parent
    if not (found := list(find_posed_clips(path))):
        raise ValueError(f"{path} holds neither a manifest nor a posed sequence in a known layout; see docs/data.md.")
    return ((str(clip), {"video": os.path.relpath(clip, path)}) for clip in found), path


def parse_row(record: object, root: str, unused: set[str] | None = None) -> Row:
    """One form for all: full paths, `images` as a list, and message contents as lists of text, with None for media.

    The keys of metadata, which has no effect, are added to `unused`.
    """
    record = {key.lower(): value for key, value in as_object(record).items() if value not in (None, "", [])}
    metadata = unused_keys(record)
    if unused is not None:
        unused.update(metadata)
    if "videos" in record:
        record["video"], *others = record["videos"] if isinstance(record["videos"], list) else [record["videos"]]
        if others:
            raise ValueError(f"the row has {1 + len(others)} videos; give one to a row")
    if not isinstance(version := record.get("format_version", 1), int) or version > FORMAT_VERSION:
        raise ValueError(f"manifest format version {version} is newer than this release; upgrade cambrian-p")

    row: Row = {key: record[key] for key in OPTIONS.keys() & record.keys()}
    for key, value in row.items():
        if not isinstance(value, OPTIONS[key]):
            raise ValueError(f"{key} cannot be {value!r}; see docs/data.md for its form")
    images = record.get("images", record.get("image", []))
    images = images if isinstance(images, list) else [images]
    if images:
        row["images"] = [_resolve(image, root) for image in images]
    for key in ("video", "poses", *(["intrinsics"] if isinstance(row.get("intrinsics"), str) else [])):
        if key in record:
            row[key] = _resolve(record[key], root)
    media = ["video"] * ("video" in row) + ["image"] * len(images)
    first_path = (record.get("video") or (images[0] if images else "")).replace("\\", "/")
    row["source"] = str(record.get("source") or record.get("source_dataset") or first_path.partition("/")[0])

    if turns := record.get("messages") or record.get("conversations"):
        _check_media_items(turns, record)
        row["messages"] = _messages(turns, media, "messages" not in record or _tags(turns) == media)
    if "poses" not in row and "video" in row and ("messages" not in row or record.get("loading_type") == "rec"):
        row["poses"] = row["video"]  # a data set's folder holds both
    if "poses" in row:
        row.setdefault("video", row["poses"])
    elif "messages" not in row:
        raise ValueError("the row has neither messages nor poses, so there is nothing to learn from it")
    return row


def describe_unused(keys: set[str]) -> list[str]:
    """One line, or none."""
    return [f"These columns are not used: {', '.join(sorted(keys))}"] if keys else []


def conversation_of(row: Row, video: object) -> list[dict[str, Any]]:
    """A parsed row's messages as the processor takes them, with `video` for the row's video."""
    media = [{"type": "video", "video": video}] * ("video" in row)
    media += [{"type": "image", "image": image} for image in row.get("images", ())]

    def item(text: str | None) -> dict[str, Any]:
        return media.pop(0) if text is None else {"type": "text", "text": text}

    return [turn | {"content": list(map(item, turn["content"]))} for turn in row["messages"]]


def _resolve(path: object, root: str) -> str:
    if not isinstance(path, str):
        raise ValueError(f"{str(path)[:40]} should be a path")
    return os.path.join(root, os.path.expanduser(path.replace("\\", "/")))


def _tags(turns: object) -> list[str]:
    """The `<image>` and `<video>` tags in the user's turns. They are mere text unless they match the row's media."""
    texts = [turn.get("content") for turn in _dictionaries(turns) if str(turn.get("role")).lower() == "user"]
    return [tag for text in texts if isinstance(text, str) for tag in re.findall("<(image|video)>", text)]


def _check_media_items(turns: object, record: dict[str, Any]) -> None:
    """An item of a message only marks a place. A file or an option of its own would be ignored."""
    given = [record.get(key) for key in ("video", "image", "images")]
    files = [file for one in given for file in (one if isinstance(one, list) else [one])]
    for turn in _dictionaries(turns):
        for item in _dictionaries(turn.get("content")):
            for key, value in item.items():
                if key not in ("type", "text") and value is not None and value not in files:
                    raise ValueError(f"a message has {key!r} in its content; give media and options as the row's keys")


def _dictionaries(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _messages(turns: object, media: list[str], has_placeholders: bool) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    for turn in turns if isinstance(turns, list) else [None]:
        turn = turn if isinstance(turn, dict) else {}
        role = _ROLES.get(str(turn.get("role") or turn.get("from")).lower())
        content = turn.get("content", turn.get("value"))
        if isinstance(content, int | float):
            content = str(content)
        if role is None or not isinstance(content, str | list):
            raise ValueError("each message needs a role (system, user or assistant) and its content")
        if isinstance(content, str):
            parts = _PLACEHOLDER.split(content) if has_placeholders and media and role == "user" else [content]
            content = [item for part in parts for item in (None, part)][1:]
        elif all(
            isinstance(item, dict) and (item.get("type") != "text" or isinstance(item.get("text"), str))
            for item in content
        ):
            content = [item["text"] if item.get("type") == "text" else None for item in content]
        else:
            raise ValueError("content must be text, or a list of {type, text} items")
        messages.append({"role": role, "content": content})
    roles = [message["role"] for message in messages]
    if "user" not in roles or "assistant" not in roles:
        raise ValueError("messages need a user turn and an assistant turn")

    # None marks a place for media. Only several stills keep the places that the text gave them.
    places = sum(item is None for message in messages for item in message["content"])
    if places and not media:
        raise ValueError("the messages have a place for media, but the row has no video or image key")
    if len(media) == 1 or places != len(media):
        for message in messages:
            if None in message["content"]:
                message["content"] = ["".join(filter(None, message["content"])).strip()]
        messages[roles.index("user")]["content"][:0] = [None] * len(media)
    return messages
