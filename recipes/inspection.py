"""Looking at data without training on it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.utils import make_grid

from ..processing.clips import Clip
from ..processing.datasets.manifest import Row
from ..processing.images import to_rgb
from ..processing.plotting import draw_path, save_figure, widest_axes
from ..processing.processing_cambrian_p import to_trajectory
from .epochs import Epochs
from .examples import Examples

SAMPLED_ROWS = 200


def sequence_lengths(epochs: Epochs, examples: Examples) -> tuple[list[str], list[str]]:
    """Lines that describe the lengths of a sample of rows, and the problems that they had."""
    positions = np.random.default_rng(0).choice(len(epochs), min(SAMPLED_ROWS, len(epochs)), replace=False)
    lengths, problems = [], {}
    for position in np.sort(positions).tolist():
        row, is_added, rng = epochs.group(0, position)[0]
        try:
            lengths.append(len(examples.prompt(row, is_added, rng)))
        except (ValueError, OSError) as error:
            problems[row["origin"]] = f"{row['origin']}: {error}"
    low, middle, high = np.percentile(lengths or [0], [0, 50, 100]).astype(int)
    line = f"Sequence lengths of {len(lengths)} rows: shortest {low:,}, median {middle:,}, longest {high:,} tokens"
    return [line, f"The context holds {examples.processor.max_length:,} tokens"], list(problems.values())


def show(examples: Examples, row: Row, pose_only: bool, rng: np.random.Generator, path: Path) -> str:
    """Draw a sample's frames as the model gets them, and its target path. Returns the text that goes with them."""
    from matplotlib.figure import Figure

    processor = examples.processor
    prompt = examples.prompt(row, pose_only, rng)
    figure = Figure(figsize=(13, 6), dpi=100, layout="constrained")
    pictures, track = figure.subplots(1, 2, width_ratios=(2, 1))
    pictures.axis("off")
    tiles: Any = [torch.tensor(to_rgb(file)).permute(2, 0, 1) for file in row.get("images", ())[:1]]
    track.set_visible(False)
    for clip in (item for item in prompt.media if isinstance(item, Clip)):
        tiles, metadata = clip.load(processor.layout)
        pictures.set_title(
            f"frames {' '.join(map(str, clip.indices[:24]))}{' ...' * (len(clip.indices) > 24)}", fontsize=9
        )
        if clip.targets:
            trajectory = to_trajectory(clip.pose_labels(metadata), metadata, clip.targets.is_metric)
            draw_path(track, trajectory, None, widest_axes(trajectory)[0])
            track.set(visible=True, title="target path, " + ("metres" if trajectory.is_metric else "arbitrary scale"))
    if len(tiles):
        pictures.imshow(make_grid(tiles, nrow=int(np.ceil(np.sqrt(1.5 * len(tiles))))).permute(1, 2, 0))
    figure.suptitle(row["origin"], parse_math=False)
    save_figure(figure, path)

    starts = np.flatnonzero(np.diff(prompt.token_types, prepend=-1))
    runs = zip(prompt.token_types[starts], np.split(prompt.input_ids, starts[1:]), strict=True)
    names = {1: "visual", 3: "first camera", 4: "camera"}
    text = "".join(f"[{len(ids)} {names[kind]}]" if kind else processor.tokenizer.decode(ids) for kind, ids in runs)
    return f"{text}\nSupervised text: {processor.tokenizer.decode(prompt.labels[prompt.labels >= 0])!r}"
