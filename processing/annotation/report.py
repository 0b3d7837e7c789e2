"""What a run leaves for training and for people: the manifest, the verdicts, a summary and a contact sheet."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from matplotlib.figure import Figure

from ..files.text import format_table, replacing, write_text
from ..geometry.plotting import draw_path, save_figure, widest_axes
from ..geometry.trajectory import Trajectory
from ..video.sampling import uniform_indices
from .inputs import Inputs, Job
from .records import ACCEPTED, VERDICTS, OutputFolder, Record
from .stored_rows import store_rows, stored_rows

SHEET_PATHS, SHEET_COLUMNS = 30, 5


def write_results(inputs: Inputs, jobs: list[Job]) -> dict[str, Any]:
    """From every record in the folder, so the last shard to finish writes the whole. Returns the summary."""
    out, keys = inputs.out, {job.key for job in jobs}
    with out.lock:
        records = {key: record for key, record in out.records() if _is_current(record, out)}
        places = {one.fingerprint: one.video for one in records.values() if out.fingerprint(one.video)}
        absent = {one.video: one for one in records.values() if one.fingerprint and not out.fingerprint(one.video)}
        moved = {video: places[one.fingerprint] for video, one in absent.items() if one.fingerprint in places}
        store_rows(inputs)
        kinds: Counter[str] = Counter()
        with replacing(out.manifest) as partial, partial.open("w", encoding="utf-8") as file:
            for row in _rows(out, records, moved):
                kinds["with poses" if "poses" in row else "without poses"] += 1
                file.write(json.dumps(row) + "\n")
        records = {key: one for key, one in records.items() if one.video not in moved}
        records = {key: one for key, one in records.items() if one.fingerprint or key in keys}
        write_text(out.path / "verdicts.jsonl", "".join(json.dumps(asdict(one)) + "\n" for one in records.values()))
        _draw_sheet(list(records.values()), out)

        sources: dict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(VERDICTS, 0))
        for record in records.values():
            sources[record.source][str(record.verdict)] += 1
        reasons = Counter(f"{one.verdict}: {one.reason}" for one in records.values() if one.verdict != ACCEPTED)
        summary = {
            "sources": dict(sorted(sources.items())),
            "reasons": dict(reasons.most_common()),
            "rows": {kind: kinds[kind] for kind in ("with poses", "without poses")},
            "waiting": len(keys - records.keys()),
            "absent": sorted(absent.keys() - moved.keys() - {job.video for job in jobs}),
        }
        write_text(out.path / "summary.json", json.dumps(summary, indent=1) + "\n")
    return summary


def summary_table(summary: dict[str, Any]) -> str:
    total = {verdict: sum(counts[verdict] for counts in summary["sources"].values()) for verdict in VERDICTS}
    rows = []
    for source, counts in (*summary["sources"].items(), ("all", total)):
        clips = sum(counts.values())
        acceptance = f"{counts[ACCEPTED] / (clips or 1):.0%}"
        rows.append((printable(source), str(clips), *map(str, counts.values()), acceptance))
    reasons = (f"{count:>7,} {reason}" for reason, count in summary["reasons"].items())
    return "\n".join([format_table(("source", "clips", *VERDICTS, "acceptance"), rows), "", *reasons])


def printable(text: str) -> str:
    """A file's name may hold control characters, or bytes that are not text."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _is_current(record: Record, out: OutputFolder) -> bool:
    """A video that is not here may have moved, or be on another shard's machine, so its poses are kept."""
    return record.verdict is not None and out.fingerprint(record.video) in (None, record.fingerprint)


def _rows(out: OutputFolder, records: dict[str, Record], moved: dict[str, str]) -> Iterator[dict[str, Any]]:
    """A row takes its clip's first segment, since its poses count from its first frame. Others get pose-only rows."""
    used = set()
    for row, key in stored_rows(out.path, moved):
        if key and (record := records.get(key)) and record.poses:
            used.add(record.poses[0])
            row = {name: value for name, value in row.items() if name.lower() not in ("is_metric", "pose_convention")}
            yield row | {"poses": record.poses[0], "is_metric": False}
        elif not key or any(name.lower() in ("messages", "conversations") for name in row):
            yield row
    for record in records.values():
        for file in record.poses if record.video not in moved else ():
            if file not in used:
                row = {"video": record.video, "poses": file, "is_metric": False, "source": record.source}
                yield row | ({"frame_rate": record.frame_rate} if record.frame_rate else {})


def _draw_sheet(records: list[Record], out: OutputFolder) -> None:
    paths = [(record.video, file) for record in records for file in record.poses]
    shown = uniform_indices(len(paths), SHEET_PATHS)
    rows = max(math.ceil(len(shown) / SHEET_COLUMNS), 1)
    figure = Figure(figsize=(3 * SHEET_COLUMNS, 3 * rows + 0.5), dpi=90)
    figure.subplots_adjust(0.01, 0.02 / rows, 0.99, 1 - 0.26 / rows, 0.05, 0.22)
    for place, number in enumerate(shown, 1):
        video, file = paths[number]
        path, panel = Trajectory.load(out.path / file), figure.add_subplot(rows, SHEET_COLUMNS, place)
        draw_path(panel, path, None, widest_axes(path)[0])
        # The default font has few scripts.
        name = printable(video.rpartition("/")[2]).encode("latin-1", "replace").decode("latin-1")[-36:]
        title = f"{name}\n{len(path)} poses, frames {path.frame_indices[0]} to {path.frame_indices[-1]}"
        panel.set(xticks=[], yticks=[], xlabel="", ylabel="")
        panel.set_title(title, fontsize=9, parse_math=False)
    heading = f"{len(shown)} of {len(paths)} accepted paths, each at its own scale; arrows show where the camera looks"
    figure.suptitle(heading, y=1 - 0.02 / rows)
    save_figure(figure, out.path / "contact-sheet.png")
