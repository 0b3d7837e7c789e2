"""The collator, which turns a batch's row keys into the model's inputs, and the data loader around it."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...modeling_cambrian_p.backbones.layout import Pixels
from ...processing.clips import Clip
from ...processing.processing_cambrian_p import Loaded
from ...processing.prompts import Prompt
from .dense_targets import dense_targets
from .epochs import Epochs, Key
from .examples import Examples
from .packing import by_trunk, pack


@dataclass(frozen=True)
class Collator:
    """Runs in the workers. A row that cannot be read is left out, and named in the batch's `skipped`."""

    epochs: Epochs
    examples: Examples
    packs: bool = False  # whether the model takes packed rows
    names_frames: bool = False  # for the feature cache

    def __call__(self, keys: list[Key]) -> dict[str, Any]:
        processor = self.examples.processor
        groups, loaded, skipped = self._read(keys)
        prompts = [group[0] for group in groups]
        if self.packs and sum(map(len, groups)) > 1:
            joined, packing = pack(groups)
            batch = processor.batch([joined], labels=True, loaded=loaded).data | {"packing": packing}
        else:  # every rank must step, also one with nothing to learn from
            batch = processor.batch(prompts or [self._unlabelled()], "right", labels=True, loaded=loaded).data
        del batch["attention_mask"]  # padding comes last, so causal attention hides it; without a mask it is faster
        metadata = batch.pop("video_metadata", [])

        media = [item for prompt in prompts for item in prompt.media]
        clips = [item for item in media if isinstance(item, Clip)]
        rows_each = [len(g) for g in groups for item in g[0].media if isinstance(item, Clip) and item.camera_tokens]
        if "pose_labels" in batch:
            batch["pose_weights"] = torch.tensor(rows_each)
        if any(wanted := (self.examples.depth_targets, self.examples.motion_targets)):
            videos = list(zip((clip for clip in clips if clip.camera_tokens), metadata, strict=True))
            types = batch["mm_token_type_ids"]
            batch["dense_labels"] = dense_targets(types, videos, rows_each, processor.layout, *wanted)
        frame_keys = None
        if self.names_frames and media and len(clips) == len(media) and not any(clip.augmentation for clip in clips):
            pairs = zip(clips, loaded, strict=True)
            frame_keys = [key for clip, (pixels, _) in pairs for key in _frame_keys(clip, pixels)]
        frames = sum(len(clip.indices) for clip in clips)
        posed = [clip for clip in clips if clip.targets]
        spacings = [np.ptp(c.times) / (len(c.times) - 1) for c in posed if c.source.has_clock and len(c.times) > 1]
        reach = max((len(clip.indices) for clip in posed), default=0), float(max(spacings, default=0))
        return batch | {"notes": BatchNotes(sum(map(len, groups)), frames, reach, skipped, frame_keys)}

    def _read(self, keys: list[Key]) -> tuple[list[list[Prompt]], list[Loaded], dict[str, str]]:
        """Prompts in groups that share their media, the pixels of those, and why rows were left out."""
        groups, loaded, skipped = [], [], {}
        for key in keys:
            prompts, origins = [], {}
            for row, is_added, rng in self.epochs.group(*key):
                try:
                    prompts.append(self.examples.prompt(row, is_added, rng))
                    origins[id(prompts[-1])] = row["origin"]
                except (ValueError, OSError) as error:
                    skipped[row["origin"]] = str(error)
            for group in by_trunk(prompts):
                try:
                    pixels = [self.examples.processor.pixels(item) for item in group[0].media]
                    rows = [group] if self.packs else [[prompt] for prompt in group]
                    groups += rows
                    loaded += pixels * len(rows)
                except (ValueError, OSError) as error:
                    skipped |= {origins[id(prompt)]: str(error) for prompt in group}
        return groups, loaded, skipped

    def _unlabelled(self) -> Prompt:
        return self.examples.processor.prompt([{"role": "user", "content": "."}])


def _frame_keys(clip: Clip, pixels: Pixels) -> list[str]:
    """The feature cache's keys. They hash the pixels, since clips with the same name can have different frames."""
    frames = pixels["pixel_values"].reshape(len(clip.indices), -1).numpy()
    return [f"{clip.source.size_hw} {hashlib.sha256(frame.data).hexdigest()}" for frame in frames]


@dataclass(frozen=True)
class BatchNotes:
    rows: int
    frames: int
    reach: tuple[int, float]  # the most frames, and the widest mean spacing, of a posed clip
    skipped: dict[str, str]  # causes, by where the row stands
    frame_keys: list[str] | None  # if all of the pixels are frames that will look the same next time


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
