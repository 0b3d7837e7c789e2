"""Finding every bad row of a manifest."""

from collections.abc import Iterator
from functools import cache

from ..processing.datasets.manifest import Row
from ..processing.datasets.rows import clip_bounds, open_frames, open_posed
from ..processing.frames import ImageSequence
from ..processing.images import to_rgb


def bad_rows(rows: Iterator[Row]) -> Iterator[str]:
    """Open every row's files, and decode the ends of each video once."""

    @cache
    def check_image(path: str) -> None:
        to_rgb(path)

    decoded = set()
    for row in rows:
        try:
            for path in row.get("images", ()):
                check_image(path)
            if "video" in row:
                frames = open_posed(row).frames if "poses" in row else open_frames(row)
                clip_bounds(row, frames)
                if row["video"] not in decoded:
                    frames.read([0, len(frames) - 1], lambda index, frame: None)
                    files = frames.images if isinstance(frames, ImageSequence) else ()
                    if missing := next((file for file in files if not file.is_file()), None):
                        raise FileNotFoundError(f"{missing} is missing; copy it again.")
                    decoded.add(row["video"])
        except (ValueError, OSError) as error:
            yield f"{row['origin']}: {error}"
