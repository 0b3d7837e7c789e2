"""Other trainers' ways to write a row (LLaMA-Factory, ms-swift, TRL, plain tables), turned into our keys."""

import os
import re
from string import ascii_uppercase
from typing import Any

from ..files.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from .questions.prompts import LETTER

Fields = dict[str, Any]

# The key of a question, and those that may hold its answer.
PAIRS = {
    "prompt": ("completion", "response", "answer"),
    "question": ("answer", "response", "ground_truth"),
    "query": ("response", "answer"),
    "instruction": ("output", "response"),
    "problem": ("solution", "answer"),
}
MEDIA_KEYS = ("video", "videos", "image", "images")
VIDEO_KEYS = ("video_path", "video_paths", "video_file", "video_url", "video_name", "frames", "frame_paths")
IMAGE_KEYS = ("image_path", "image_paths", "image_file", "image_url")
FILE_KEYS = ("file_name", "filename", "path")  # the file's suffix tells a video from an image
_OTHER_MEDIA_KEYS = {key: rank for rank, key in enumerate((*VIDEO_KEYS, *IMAGE_KEYS, *FILE_KEYS))}
_LETTERED = re.compile(r"\(?[A-Z][.):] ")


def with_our_keys(record: Fields) -> Fields:
    """`record` is changed in place. Its keys are in lower case, and none is empty."""
    if record.keys().isdisjoint(MEDIA_KEYS):
        _rename_media(record)
    if "conversation" in record and isinstance(record["conversation"], list):
        record.setdefault("messages", record.pop("conversation"))
    key = "conversations" if "conversations" in record else "messages"
    if key not in record and (turns := _turns_of_pair(record)):
        record[key] = turns
    if "system" in record and isinstance(record.get(key), list):
        record[key] = [_turn("system", record.pop("system")), *record[key]]
    return record


def _rename_media(record: Fields) -> None:
    for key in sorted(record.keys() & _OTHER_MEDIA_KEYS.keys(), key=_OTHER_MEDIA_KEYS.__getitem__):
        ours = _kind_of_media(key, record[key])
        if ours and ours not in record:
            record[ours] = record.pop(key)


def _kind_of_media(key: str, value: object) -> str | None:
    """Our key for it; None if the column is metadata, such as the count or the numbers of some frames."""
    if key in FILE_KEYS:
        suffix = os.path.splitext(str(value))[1].lower()
        return "video" if suffix in VIDEO_SUFFIXES else "images" if suffix in IMAGE_SUFFIXES else None
    first = value[0] if isinstance(value, list) else None if key == "frames" else value
    if isinstance(first, (str, dict, list)):
        return "video" if key in VIDEO_KEYS else "images"
    return None


def _turns_of_pair(record: Fields) -> list[Any]:
    """The turns of a row that has a question and an answer as columns. Those columns are taken out of it."""
    question_key = next((key for key in PAIRS if key in record), None)
    if question_key is None:
        return []
    answer_key = next((key for key in PAIRS[question_key] if key in record), None)
    if answer_key is None:
        raise ValueError(f"the row has {question_key!r} but no {PAIRS[question_key][0]!r}; add it")
    question, answer = record.pop(question_key), record.pop(answer_key)
    if question_key == "instruction" and "input" in record:
        question = f"{question}\n{record.pop('input')}"
    if isinstance(question, str) and (options := record.pop("options", None) or record.pop("choices", None)):
        question, answer = _with_options(question, options, answer)

    history = record.pop("history", [])
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise ValueError("'history' must be a list of [question, answer] pairs")
    turns = [turn for asked, told in history for turn in (_turn("user", asked), _turn("assistant", told))]
    if _is_turns(question):  # as in TRL, only the completion is learnt
        turns += [turn | {"loss": False} for turn in question]
    else:
        turns.append(_turn("user", question))
    return turns + (answer if _is_turns(answer) else [_turn("assistant", answer)])


def _with_options(question: str, options: object, answer: object) -> tuple[str, str]:
    """Worded as the benchmarks do, with the answer as a letter."""
    if isinstance(options, dict):
        options = [f"{letter}. {text}" for letter, text in options.items() if text is not None]
    if not isinstance(options, list) or len(options) > len(ascii_uppercase):
        raise ValueError("'options' must be a list of at most 26 texts")
    letters, texts = ascii_uppercase[: len(options)], [str(option) for option in options]
    if all(map(_LETTERED.match, texts)):
        texts = [_LETTERED.sub("", text, count=1) for text in texts]
    lines = [f"{letter}. {text}" for letter, text in zip(letters, texts, strict=True)]
    given = str(answer).strip()
    spellings = ((list(letters), given.strip("().").upper()), (texts, given), (lines, given))
    position = next((names.index(name) for names, name in spellings if name in names), None)
    if position is None:
        raise ValueError(f"the answer {given[:40]!r} is none of the 'options'; give its letter or its text")
    return "\n".join([question, "Options:", *lines, LETTER]), letters[position]


def _is_turns(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(turn, dict) and "role" in turn for turn in value)


def _turn(role: str, content: object) -> Fields:
    return {"role": role, "content": content}
