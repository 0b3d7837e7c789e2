"""Looking at data without training on it."""

import json
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torchvision.utils import make_grid

from ..inference.defaults import SMALL_MODEL
from ..inference.sizes import Sizes, empty_model
from ..modeling_cambrian_p.backbones.layout import Still
from ..processing.clips import Clip
from ..processing.datasets.manifest import Row
from ..processing.files.outputs import check_picture
from ..processing.geometry.plotting import draw_path, save_figure, widest_axes
from ..processing.processing_cambrian_p import CambrianPProcessor
from ..processing.prompts import Prompt
from ..processing.video.images import to_rgb
from .data.checking import recipe_and_rows
from .data.epochs import Epochs
from .data.examples import Examples
from .settings import build
from .training.arguments import CambrianPTrainingConfig
from .training.memory import LAUNCHERS, BatchSize, Setup, peak_bytes
from .training.models import load_processor, training_config

SAMPLED_ROWS = 200
USUAL_GPUS = 8  # as in the launcher files


def sample_prompts(epochs: Epochs, examples: Examples) -> tuple[list[Prompt], list[str]]:
    """Those of some rows, and the problems of any that gave none."""
    positions = np.random.default_rng(0).choice(len(epochs), min(SAMPLED_ROWS, len(epochs)), replace=False)
    prompts, problems = [], {}
    for position in np.sort(positions).tolist():
        row, is_added, rng = epochs.group(0, position)[0]
        try:
            prompts.append(_without_pixels(examples.prompt(row, is_added, rng)))
        except (ValueError, OSError) as error:
            problems[row["origin"]] = f"{row['origin']}: {error}"
    return prompts, list(problems.values())


def _without_pixels(prompt: Prompt) -> Prompt:
    """Keep only the shape of each still's pixels, since a few hundred stills would take gigabytes."""
    media = [
        item if isinstance(item, Clip) else Still([], {"pixel_values": item.pixels["pixel_values"].to("meta")})
        for item in prompt.media
    ]
    return replace(prompt, media=tuple(media))


def describe_lengths(prompts: list[Prompt], max_length: int) -> list[str]:
    low, middle, high = np.percentile(list(map(len, prompts)) or [0], [0, 50, 100]).astype(int)
    line = f"Sequence lengths of {len(prompts)} rows: shortest {low:,}, median {middle:,}, longest {high:,} tokens"
    return [line, f"The context holds {max_length:,} tokens"]


def largest_batch(prompts: list[Prompt], sizes: Sizes, args: CambrianPTrainingConfig) -> BatchSize:
    """The size of a batch whose every row is as large as the largest of these prompts."""

    def patches(item: Clip | Still) -> int:
        if isinstance(item, Clip):
            return len(item.indices) * sizes.patches_a_frame
        return item.pixels["pixel_values"].numel() // sizes.values_a_patch

    rows, more_questions = args.per_device_train_batch_size, args.questions_per_video - 1
    return BatchSize(
        tokens=rows * max(len(one) + more_questions * (len(one) - one.media_end) for one in prompts),
        labelled=rows * args.questions_per_video * max(int((one.labels >= 0).sum()) for one in prompts),
        patches=rows * max(sum(map(patches, one.media)) for one in prompts),
    )


def describe_memory(prompts: list[Prompt], processor: CambrianPProcessor, args: CambrianPTrainingConfig) -> list[str]:
    config = training_config(args)
    model, sizes = empty_model(config), Sizes.of(config, processor)
    batch, gpus = largest_batch(prompts, sizes, args), max(args.world_size, torch.cuda.device_count())
    gpus = gpus if gpus > 1 else USUAL_GPUS
    is_mixed = bool(args.bf16 or args.fp16)
    on_gpus = 2 if is_mixed or args.use_cpu else 4  # a recipe's default on a GPU is mixed precision
    setups = {"this CPU": Setup(compute_bytes=2 if is_mixed else 4, on_gpu=False)} if args.use_cpu else {}
    setups["one GPU"] = Setup(compute_bytes=on_gpus)
    setups |= {f"each of {gpus} GPUs, {launcher}": Setup(launcher, gpus, on_gpus) for launcher in LAUNCHERS}
    lines = [f"{peak_bytes(model, sizes, args, batch, setup) / 1e9:9.1f} GB  {name}" for name, setup in setups.items()]
    return ["Estimated peak memory, in tensors; allow a tenth and 1 GB more:", *lines]


def show_row(
    data: str,
    number: int,
    pose_only: bool,
    model: str | None,
    num_frames: int | None,
    seed: int,
    path: Path,
    **choice: str | None,
) -> str:
    """`cambrian-p data show`, which describes the arguments."""
    check_picture(path)
    recipe, mixture = recipe_and_rows(data, **choice)
    if number > len(mixture.table):
        raise ValueError(f"{data} has {len(mixture.table)} readable rows, so no row {number}.")
    row = json.loads(mixture.table[number - 1]["row"])
    if pose_only and "poses" not in row:
        raise ValueError(f"{row['origin']} has no poses; leave out --pose-only.")
    args = build(CambrianPTrainingConfig, recipe | ({"num_frames": num_frames} if num_frames else {}), data)
    examples = args.examples(load_processor(model or args.model_name_or_path or SMALL_MODEL, args))
    return _show(examples, row, pose_only, np.random.default_rng(seed), path)


def _show(examples: Examples, row: Row, pose_only: bool, rng: np.random.Generator, path: Path) -> str:
    """Draw a sample's frames as the model gets them, and its target path. Returns the text that goes with them."""
    processor = examples.processor
    prompt = examples.prompt(row, pose_only, rng)
    figure = Figure(figsize=(13, 6), dpi=100, layout="constrained")
    pictures, track = figure.subplots(1, 2, width_ratios=(2, 1))
    pictures.axis("off")
    tiles: Any = [torch.tensor(to_rgb(file)).permute(2, 0, 1) for file in row.get("images", ())[:1]]
    track.set_visible(False)
    for clip in (item for item in prompt.media if isinstance(item, Clip)):
        frames, metadata = clip.load(processor.layout)
        tiles = torch.from_numpy(frames).permute(0, 3, 1, 2)
        pictures.set_title(textwrap.shorten(f"frames {' '.join(map(str, clip.indices))}", 110), fontsize=9)
        if clip.targets:
            trajectory = metadata.trajectory(clip.pose_labels(metadata), clip.targets.is_metric)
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
