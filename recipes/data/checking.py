"""Finding every bad row of a manifest."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from ...processing.datasets.manifest import Row, videos_of
from ...processing.datasets.rows import clip_bounds, open_frames, open_posed
from ...processing.video.images import to_rgb
from ...processing.video.sources import ImageSequence
from ..settings import read_recipe, recipe_names
from .mixture import Mixture, count_kinds, dataset_settings, load_mixture


class DataReport(NamedTuple):
    rows: dict[str, int]  # counts, by kind
    bad_rows: list[str]
    unused_columns: list[str]


def recipe_and_rows(data: str, **choice: str | None) -> tuple[dict[str, Any], Mixture]:
    """`data` is a recipe, or a manifest or a folder that stands for a recipe with only that.

    `choice` has the `split`, `config` and `root` of such an entry.
    """
    is_recipe = data.lower().endswith((".yaml", ".yml")) or (data in recipe_names() and not Path(data).exists())
    if is_recipe and any(choice.values()):
        raise ValueError(f"{data} is a recipe; choose the split, config and root in its `datasets`.")
    recipe: dict[str, Any] = read_recipe(data) if is_recipe else {"datasets": [{"path": data} | choice]}
    return recipe, load_mixture(dataset_settings(recipe.get("datasets", [])), recipe.get("seed", 42))


def check_data(data: str, **choice: str | None) -> DataReport:
    _, mixture = recipe_and_rows(data, **choice)
    rows = (json.loads(row["row"]) for row in tqdm(mixture.table, "Checking", unit="row", leave=False, disable=None))
    problems = list(dict.fromkeys([*mixture.bad_rows, *bad_rows(rows)]))
    if not len(mixture.table) and not problems:
        raise ValueError(f"{data} has no rows; see docs/data.md for a manifest's form.")
    return DataReport(count_kinds(mixture.table) | mixture.notes, problems, sorted(mixture.unused_keys))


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
            for video in videos_of(row):
                frames = open_posed(video).frames if "poses" in video else open_frames(video)
                clip_bounds(video, frames)
                if (name := str(video.get("frame_files", video["video"]))) not in decoded:
                    frames.read([0, len(frames) - 1], lambda index, frame: None)
                    files = frames.images if isinstance(frames, ImageSequence) else ()
                    if missing := next((file for file in files if not Path(file).is_file()), None):
                        raise FileNotFoundError(f"{missing} is missing; copy it again.")
                    decoded.add(name)
        except (ValueError, OSError) as error:
            yield f"{row['origin']}: {error}"
