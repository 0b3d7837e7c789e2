"""Reading text as people save it, and writing without ever leaving half a file."""

import errno
import json
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MAKER = "Made by cambrian-p"  # in the metadata of the pictures and videos that we write
# How safetensors, tokenizers and torch.save word a failed write. None of them raises an OSError.
_WRITE_FAILURE = re.compile(r"[A-Z][a-z ]+(?= \(os error \d+\))|inline_container|PytorchStreamWriter")
_LIST_GAP = re.compile(r"(?:\A\s*\[\s*\]?|\s*,|\s*\])\s*")  # what stands before, between and after a list's items
_DISK_LIMITS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    """Turn a full disk, in whatever way a library reports it, into one line that names `path`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_LIMITS:
            cause = os.strerror(error.errno)
        elif not isinstance(error, OSError | ValueError) and (found := _WRITE_FAILURE.search(str(error))):
            cause = found[0] if " " in found[0] else "the disk may be full"
        else:
            raise
        raise OSError(f"{path} cannot be written ({cause}); free some space, or choose another place.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write a file under, which takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}-{threading.get_native_id()}.{path.name}")
    try:
        with reporting_write_errors(path):
            yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def text_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8.") from error
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{path}: no such file; check the path.") from error


def read_text(path: Path) -> str:
    return "".join(text_lines(path))


def read_json(path: Path) -> Any:  # noqa: ANN401 (JSON)
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}); correct it.") from error


def json_list_items(path: Path) -> Iterator[object]:
    """The items of a file's JSON list, one at a time. All at once, they would take ten times the file's size."""
    text, decoder = read_text(path), json.JSONDecoder()
    try:
        gap = _LIST_GAP.match(text)
        while gap and not gap[0].rstrip().endswith("]"):
            item, end = decoder.raw_decode(text, gap.end())
            yield item
            gap = _LIST_GAP.match(text, end)
        if gap and gap.end() == len(text):
            return
    except json.JSONDecodeError:
        pass
    read_json(path)  # raises the error with its line


def starts_with(path: Path, start: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(start)) == start


def has_our_mark(path: Path) -> bool:
    """Whether a picture or a video says `MAKER`. Formats keep their metadata at one end of the file or the other."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(2**16)
        file.seek(max(path.stat().st_size - 2**20, 0))
        return MAKER.encode() in head + file.read()


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))
