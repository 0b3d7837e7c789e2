"""From pixels to visual features. Every frame that inference sees goes through `FrameEncoder`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..modeling_cambrian_p.backbones.layout import Layout, Pixels, Still
from ..modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration
from ..processing.cancelling import check_cancelled
from ..processing.clips import Clip
from ..processing.video.cuts import with_cuts
from ..processing.video.sources import FrameSource

FRAMES_AT_ONCE = 32
Model = CambrianPForConditionalGeneration


class VisualFeatures(NamedTuple):
    """Of one frame or one still."""

    features: Tensor
    grid: Tensor | None  # Qwen-VL's image_grid_thw


class FittedFrame(NamedTuple):
    frame_index: int
    timestamp: float
    source_hw: tuple[int, int]
    pixels: np.ndarray  # at the model's input size


class EncodedFrame(NamedTuple):
    frame_index: int
    timestamp: float
    source_hw: tuple[int, int]
    visual: VisualFeatures


@torch.inference_mode()
def encode_pixels(model: Model, pixels: Pixels, count: int = 1) -> list[VisualFeatures]:
    """For `count` images of one size. Each gets its own copy, so that keeping one does not keep the others."""
    check_cancelled()
    pixels = {key: value.to(model.device) for key, value in pixels.items()}
    grids = pixels["image_grid_thw"].split(1) if "image_grid_thw" in pixels else [None] * count
    features = model.encode(**pixels).chunk(count)
    return [VisualFeatures(one.clone(), grid) for one, grid in zip(features, grids, strict=True)]


@dataclass(frozen=True)
class DecodedClip(Clip):
    """A clip whose frames have been decoded ahead."""

    frames: tuple[FittedFrame, ...] = ()


def decode_clip(layout: Layout, clip: Clip) -> DecodedClip:
    """It needs no model, so it can run in another thread while the model works."""
    pixels, metadata = replace(clip, indices=np.unique(clip.indices)).load(layout)
    columns = metadata.frame_indices.tolist(), metadata.timestamps.tolist(), map(tuple, metadata.size_hw.tolist())
    return DecodedClip(**vars(clip), frames=tuple(map(FittedFrame, *columns, pixels)))


class FrameEncoder:
    """Brings a video's frames to one input size, which `source_hw` decides, and runs the vision tower on them."""

    def __init__(self, model: Model, layout: Layout, fit: str, source_hw: tuple[int, int]) -> None:
        self.model, self.layout, self.fit = model, layout, fit
        self.size_hw = layout.frame_hw(source_hw, fit)

    def fit_frame(self, index: int, timestamp: float, frame: np.ndarray) -> FittedFrame:
        return FittedFrame(index, timestamp, frame.shape[:2], self.layout.fit(frame, self.fit, self.size_hw))

    def encode(self, frames: Sequence[FittedFrame]) -> list[EncodedFrame]:
        pixels = self.layout.frame_pixels(np.stack([frame.pixels for frame in frames]))
        visuals = encode_pixels(self.model, pixels, len(frames))
        return [EncodedFrame(*frame[:3], visual) for frame, visual in zip(frames, visuals, strict=True)]

    def read(self, source: FrameSource, indices: list[int], cuts: bool) -> Iterator[tuple[list[EncodedFrame], bool]]:
        """Decode and encode rising `indices` in batches. With `cuts`, each says whether a scene cut came before it."""

        def fit(index: int, frame: np.ndarray) -> FittedFrame:  # runs in the decoder's threads
            return self.fit_frame(index, float(source.timestamps[index]), frame)

        if cuts and source.may_have_cuts:
            frames = with_cuts(source, indices, fit)
        else:
            frames = ((frame, False) for frame in source.stream(indices, fit))
        batch: list[FittedFrame] = []
        follows_cut = False
        for frame, is_cut in frames:
            if batch and (is_cut or len(batch) == FRAMES_AT_ONCE):
                yield self.encode(batch), follows_cut
                batch, follows_cut = [], is_cut
            batch.append(frame)
        yield self.encode(batch), follows_cut


def encode_clip(model: Model, layout: Layout, clip: Clip, known: Iterable[EncodedFrame] = ()) -> list[EncodedFrame]:
    """A clip's frames, in its order. One that it repeats is encoded once, and those in `known` not at all."""
    frames = {frame.frame_index: frame for frame in known}
    encoder = FrameEncoder(model, layout, clip.fit, clip.source.size_hw)
    if isinstance(clip, DecodedClip):
        for start in range(0, len(clip.frames), FRAMES_AT_ONCE):
            frames |= {one.frame_index: one for one in encoder.encode(clip.frames[start : start + FRAMES_AT_ONCE])}
    if missing := sorted(set(clip.indices.tolist()) - frames.keys()):
        for batch, _ in encoder.read(clip.source, missing, False):
            frames |= {frame.frame_index: frame for frame in batch}
    return [frames[index] for index in clip.indices.tolist()]


def encode_media(model: Model, layout: Layout, item: Clip | Still) -> list[VisualFeatures]:
    """For one of a prompt's `media`."""
    if isinstance(item, Clip):
        return [frame.visual for frame in encode_clip(model, layout, item)]
    return encode_pixels(model, item.pixels)
