"""The keys of a manifest's row, and telling a misspelt one from a column of metadata."""

import ast
import json
import re
from contextlib import suppress
from functools import lru_cache

from ..files.spelling import nearest_name
from .dialects import FILE_KEYS, IMAGE_KEYS, PAIRS, VIDEO_KEYS

OPTIONS: dict[str, tuple[type, ...]] = {
    "is_metric": (bool,),
    "pose_convention": (str,),
    "intrinsics": (list, str),
    **dict.fromkeys(("start_frame", "end_frame", "current_observation_frame"), (int,)),
    **dict.fromkeys(("start", "end", "frame_rate"), (int, float)),
}
CONTENT = ("video", "videos", "image", "images", "poses", "messages", "conversations")
KNOWN = (*CONTENT, *OPTIONS, "source", "source_dataset", "format_version", "loading_type")
SCORING = ("question_type", "ground_truth", "mc_answer", "distance", "room_size")  # which `eval qa` reads

_LISTS = (*CONTENT, *VIDEO_KEYS, *IMAGE_KEYS, "conversation", "intrinsics", "options", "choices", "history")
_TURNS = re.compile(r"""\[\s*\{\s*["'](role|content)["']""")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

# Keys that mean one of ours, though they are not spelt much like it. Underscores are left out.
_SYNONYMS = {
    "messages": r"prompts?|completion|questions?|answers?|query|response|instruction|output|history|chat|dialog(ue)?",
    "start": r"(video|clip|time|t)?(start|begin)(time|ts|s|secs?|seconds|ms|timestamp)?",
    "end": r"(video|clip|time|t)?(end|stop)(time|ts|s|secs?|seconds|ms|timestamp)?",
    "start_frame": r"(first|start|begin)(frame)?(idx|index)?|framestart",
    "end_frame": r"(last|end|stop)(frame)?(idx|index)?|frameend",
    "poses": r"(camera)?(poses?|traj|trajectory|extrinsics?)(path|file)?",
    "intrinsics": r"k|calib(ration)?|camera(matrix|intrinsics?)|intrinsics?(path|file|matrix)",
    "is_metric": r"metric",
    "pose_convention": r"convention",
    "video": r"video(path|file|url)s?",
    "image": r"(image|img)(path|file|url)s?|imgs?",
}
# A row that has any key of a group needs no other. One that looks like it is then metadata.
_GROUPS = (
    {"video", "videos", "image", "images"},
    {"messages", "conversations"},
    {"start", "start_frame"},
    {"end", "end_frame"},
)


def is_row_key(name: str) -> bool:
    return name in (*KNOWN, *SCORING, *PAIRS, *VIDEO_KEYS, *IMAGE_KEYS, *FILE_KEYS)


def typed_cell(key: str, cell: str) -> object:
    """A CSV cell's value. Only a key that takes a list, a number or a truth value gets one, so text stays text."""
    text = cell.strip()
    if key not in OPTIONS and key != "format_version" and text[:1] not in "[{":
        return text
    if (key in _LISTS and text[:1] in ("[", "{")) or (key in ("prompt", "completion") and _TURNS.match(text)):
        for parse in (json.loads, ast.literal_eval):  # pandas writes Python's notation
            with suppress(ValueError, SyntaxError, RecursionError):
                return parse(text)
    if key == "is_metric":
        return _TRUTH.get(text.lower(), text)
    if int in OPTIONS.get(key, ()) or key == "format_version":
        with suppress(ValueError):
            return float(text.replace(",", "."))
    return text


def checked_option(key: str, value: object) -> object:
    if isinstance(value, float) and value.is_integer() and float not in OPTIONS[key]:
        value = int(value)  # tables store a column of whole numbers so, if it has a gap
    if not isinstance(value, OPTIONS[key]):
        raise ValueError(f"{key} cannot be {value!r}; see docs/data.md for its form")
    return value


@lru_cache(maxsize=1024)
def unused_keys(keys: tuple[str, ...]) -> list[str]:
    """The keys that are plainly metadata. One that was probably meant to have an effect is an error."""
    for pair in (("video", "videos"), ("image", "images"), ("messages", "conversations")):
        if all(key in keys for key in pair):
            raise ValueError(f"the row has both {pair[0]!r} and {pair[1]!r}; keep one")
    unused = [key for key in keys if key not in KNOWN and key not in SCORING]
    for key in unused:
        meant = _meaning(key)
        if meant and not next((group for group in _GROUPS if meant in group), {meant}).intersection(keys):
            raise ValueError(f"unknown key {key!r}; write {meant!r} (see docs/data.md)")
    return unused


def _meaning(key: str) -> str | None:
    plain = re.sub(r"[\W_]", "", key)
    if synonym := next((ours for ours, pattern in _SYNONYMS.items() if re.fullmatch(pattern, plain)), None):
        return synonym
    return None if plain.endswith("id") else nearest_name(key, (*CONTENT, *OPTIONS), cutoff=0.8)
