"""Epochs and batches. The order, and every draw for a row, follow from (seed, epoch, row) alone."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from ..processing.clips import Clip
from ..processing.prompts import Prompt
from .dense_targets import dense_targets
from .examples import Examples
from .mixture import POSE_ONLY, column, count_kinds

Key = tuple[int, int]  # the epoch, and a position in `Epochs`


class Epochs:
    """The table's rows, then floor(beta x M) pose-only rows for its M posed ones, spread evenly over their clips."""

    def __init__(self, table: Dataset, interleave_ratio: float, use_poses: bool, seed: int) -> None:
        self.table, self.seed = table, seed
        kinds, clips = column(table, "kind"), column(table, "clip")
        posed = np.flatnonzero(kinds <= POSE_ONLY)
        self.rows = np.arange(len(table)) if use_poses else np.flatnonzero(kinds != POSE_ONLY)
        self.added = int(interleave_ratio * len(posed) + 1e-9) if use_poses else 0
        self.clip_rows = np.random.default_rng(seed).permutation(posed[np.unique(clips[posed], return_index=True)[1]])
        self.counts, self.posed = count_kinds(table), len(posed) * use_poses
        if not use_poses:
            self.counts |= {
                "joint": 0,
                "pose-only": 0,
                "QA-only video": self.counts["QA-only video"] + self.counts["joint"],
            }

    def __len__(self) -> int:
        return len(self.rows) + self.added

    def row(self, epoch: int, position: int) -> tuple[dict[str, Any], bool, np.random.Generator]:
        """The row, whether it is an added one, and its random numbers."""
        is_added = position >= len(self.rows)
        turn = epoch * self.added + position - len(self.rows)  # later epochs go on where this one stops
        index = int(self.clip_rows[turn % len(self.clip_rows)] if is_added else self.rows[position])
        rng = np.random.default_rng([self.seed, epoch, len(self.table) + turn if is_added else index])
        return json.loads(self.table[index]["row"]), is_added, rng

    def describe(self) -> str:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items())
        return f"Rows: {counts}; {self.added:,} pose-only added by interleaving; {len(self):,} an epoch"


@dataclass(frozen=True)
class Collator:
    """Runs in the workers. A row that cannot be read is left out, and named in the batch's `skipped`."""

    epochs: Epochs
    examples: Examples

    def __call__(self, keys: list[Key]) -> dict[str, Any]:
        processor = self.examples.processor
        prompts, loaded, skipped = [], [], {}
        for key in keys:
            row, is_added, rng = self.epochs.row(*key)
            try:
                prompt = self.examples.prompt(row, is_added, rng)
                loaded += [processor.pixels(item) for item in prompt.media]
                prompts.append(prompt)
            except (ValueError, OSError) as error:
                skipped[row["origin"]] = str(error)
        # Every rank must step, also one with nothing to learn from.
        batch = processor.batch(prompts or [self._unlabelled()], "right", labels=True, loaded=loaded).data
        del batch["attention_mask"]  # padding comes last, so causal attention hides it; without a mask it is faster
        metadata = batch.pop("video_metadata", [])

        media = [item for prompt in prompts for item in prompt.media]
        clips = [item for item in media if isinstance(item, Clip)]
        if any(wanted := (self.examples.depth_targets, self.examples.motion_targets)):
            videos = list(zip((clip for clip in clips if clip.camera_tokens), metadata, strict=True))
            batch["dense_labels"] = dense_targets(batch["mm_token_type_ids"], videos, processor.layout, *wanted)
        frame_keys = None
        if media and len(clips) == len(media) and not any(clip.augmentation for clip in clips):
            frame_keys = [f"{clip.source.name} {index} {clip.fit}" for clip in clips for index in clip.indices]
        frames = sum(len(clip.indices) for clip in clips)
        posed = [clip for clip in clips if clip.targets]
        spacings = [np.ptp(c.times) / (len(c.times) - 1) for c in posed if c.source.has_clock and len(c.times) > 1]
        reach = max((len(clip.indices) for clip in posed), default=0), float(max(spacings, default=0))
        return batch | {"notes": BatchNotes(len(prompts), frames, reach, skipped, frame_keys)}

    def _unlabelled(self) -> Prompt:
        return self.examples.processor.prompt([{"role": "user", "content": "."}])


@dataclass(frozen=True)
class BatchNotes:
    rows: int
    frames: int
    reach: tuple[int, float]  # the most frames, and the widest mean spacing, of a posed clip
    skipped: dict[str, str]  # causes, by where the row stands
    frame_keys: list[str] | None  # if all of the pixels are frames that will look the same next time


@dataclass
class Batches:
    """One rank's batches. A step sees the same rows however it is split into ranks and accumulation steps."""

    length: int
    batch_size: int
    rank: int
    world_size: int
    seed: int | None  # None keeps the order
    drop_last: bool = False
    epoch: int = 0
    skip: int = 0

    def __len__(self) -> int:
        full, rest = divmod(self.length, self.batch_size * self.world_size)
        return full + (rest > 0 and not self.drop_last) - self.skip

    def __iter__(self) -> Iterator[list[Key]]:
        order = np.arange(self.length)
        if self.seed is not None:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        size = self.batch_size * self.world_size
        for step in range(self.skip, self.skip + len(self)):
            positions = order[step * size : (step + 1) * size][self.rank :: self.world_size]
            yield [(self.epoch, position) for position in positions.tolist()]


class Keys(torch.utils.data.Dataset):
    """Hands a batch's keys to the collator, which does the reading."""

    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, key: Key) -> Key:
        return key


class Loader(torch.utils.data.DataLoader):
    def set_epoch(self, epoch: int) -> None:
        self.batch_sampler.epoch = epoch  # type: ignore[union-attr]
