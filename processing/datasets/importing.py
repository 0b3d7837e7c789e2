"""Listing the posed sequences of some folders in a manifest."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ..files.outputs import check_output
from ..files.text import write_text
from .readers import find_posed_clips, read_posed_clip


def write_manifest(folders: Sequence[Path], out: Path) -> tuple[int, int]:
    """Reports each sequence on standard error. Returns how many rows it wrote, and how many it had to leave out."""
    check_output(out)
    lines, num_left_out = [], 0
    for folder in folders:
        if not (found := list(find_posed_clips(folder))):
            raise ValueError(f"{folder} holds no posed sequence in a known layout; see docs/data.md.")
        for path in found:
            try:
                clip = read_posed_clip(path)
            except (ValueError, OSError) as error:
                print(f"Left out {path}: {error}", file=sys.stderr)
                num_left_out += 1
                continue
            relative = Path(os.path.relpath(path.resolve(), out.parent.resolve())).as_posix()
            row = {"video": relative, "poses": relative, "is_metric": clip.is_metric, "source": clip.format}
            lines.append(json.dumps(row, ensure_ascii=False) + "\n")
            print(f"{path}: {clip.format}, {len(clip)} of {len(clip.frames)} frames posed", file=sys.stderr)
    if lines:
        write_text(out, "".join(lines))
    return len(lines), num_left_out
