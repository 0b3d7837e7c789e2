"""The rows of every manifest that a folder was given, so that a later run which names other inputs keeps them."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..datasets.manifest import parse_row
from ..files.fingerprints import digest_of
from ..files.text import replacing, text_lines
from .inputs import Inputs, Job

KeyedRow = tuple[dict[str, Any], str | None]  # a row as written, and the key of the clip that may give it poses


def store_rows(inputs: Inputs) -> None:
    """A manifest that is named again replaces its own earlier rows, in their place."""
    folder = inputs.out.path / "rows"
    if not folder.exists() and inputs.out.manifest.exists():
        _write(folder / "0000.jsonl", _rows_of_an_older_folder(inputs))
    folder.mkdir(exist_ok=True)
    for manifest in inputs.manifests:
        name, files = digest_of(inputs.out.relative(str(manifest.absolute())))[:12], _files(folder)
        number = int(files[-1].name[:4]) + 1 if files else 1
        file = next(folder.glob(f"????-{name}.jsonl"), folder / f"{number:04d}-{name}.jsonl")
        _write(file, inputs.rows_of(manifest))


def stored_rows(folder: Path, moved: dict[str, str]) -> Iterator[KeyedRow]:
    """A row that an earlier manifest has too comes once. `moved` gives the new places of videos."""
    seen: set[str] = set()
    for file in _files(folder / "rows"):
        own = set()
        for entry in map(json.loads, text_lines(file)):
            row = entry["row"]
            if str(row.get("video")) in moved:
                row["video"] = moved[row["video"]]
            digest = digest_of({key: value for key, value in row.items() if key not in ("source", "is_metric")})
            own.add(digest)
            if digest not in seen:
                yield row, entry["clip"]
        seen |= own


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9][0-9][0-9][0-9]*.jsonl"))


def _write(file: Path, rows: Iterable[tuple[dict[str, Any], Job | None]]) -> None:
    with replacing(file) as partial, partial.open("w", encoding="utf-8") as lines:
        lines.writelines(json.dumps({"row": row, "clip": job and job.key}, default=str) + "\n" for row, job in rows)


def _rows_of_an_older_folder(inputs: Inputs) -> Iterator[tuple[dict[str, Any], Job | None]]:
    """Before 0.4.0, the manifest that annotate wrote was the only record of them."""
    for record in map(json.loads, filter(str.strip, text_lines(inputs.out.manifest))):
        if str(record.get("poses")).startswith("poses/"):
            del record["poses"], record["is_metric"]
            if record.keys() <= {"video", "source"}:
                continue  # such rows are made anew from the clips' records
        yield inputs.with_job(record, parse_row(record, str(inputs.out.path)))
