"""Digests of content. Earlier work is reused only where these agree, never by a file's name or its date."""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

BUDGET = 2**30  # bytes to read for one fingerprint: about a second's worth
MIN_SHARE = 2**14  # of them for one file


def digest_of(value: object) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def fingerprint(paths: Iterable[str | Path], budget: int = BUDGET) -> str:
    """Of some files and folders, in order. It stays the same when they are moved, renamed or copied.

    Every size counts, and the names inside folders. So does every byte, unless there are more than `budget`. Then
    each file gets an equal share, read from its start, middle and end; among very many, only evenly spread files do.
    """
    files = [entry for position, path in enumerate(paths) for entry in _files(os.fspath(path), str(position))]
    is_within_budget = sum(size for _, _, size in files) <= budget
    stride = 1 if is_within_budget else math.ceil(len(files) * MIN_SHARE / budget)
    share = budget if is_within_budget else budget * stride // len(files)
    digest = hashlib.sha256()
    for position, (path, name, size) in enumerate(files):
        digest.update(json.dumps([name, size]).encode())
        if size > 0 and position % stride == 0:
            digest.update(_content_digest(path, size, share))
    return digest.hexdigest()


def _files(path: str, name: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str, int]]:
    """Each file's path, its name below the folder, and its size, which is -1 if it cannot be read."""
    if not os.path.isdir(path):
        yield path, name, os.path.getsize(path) if os.access(path, os.R_OK) else -1
    elif (real := os.path.realpath(path)) not in above:  # a link may lead back up
        for child in sorted(os.listdir(path)):
            if not child.startswith("."):
                yield from _files(os.path.join(path, child), f"{name}/{child}", (*above, real))


def _content_digest(path: str, size: int, share: int) -> bytes:
    with open(path, "rb") as file:
        if size <= share:
            return hashlib.file_digest(file, "sha256").digest()
        digest, length = hashlib.sha256(), min(share // 3, 2**24)
        for start in (0, (size - length) // 2, size - length):
            file.seek(start)
            digest.update(file.read(length))
        return digest.digest()
