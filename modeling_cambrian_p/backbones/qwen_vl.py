"""Qwen2.5-VL, Qwen3-VL and Qwen3.5. A mixture of experts differs only inside upstream's language model."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput

from ..tokens import Piece, Slots, TokenType
from .base import Backbone, Tokens, chunk_size
from .layout import CHATML_TEMPLATE, Layout, Pixels, Still

TOKENS_A_SIDE = 14


class QwenVLLayout(Layout):
    markers = ("<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|><|video_pad|><|vision_end|>")
    chat_template = CHATML_TEMPLATE.replace("MEDIA", "<|vision_start|><|{{ item.type }}_pad|><|vision_end|>")
    keeps_aspect, sends_frames_as = True, "separate images"

    @classmethod
    def defaults(cls, config: PreTrainedConfig) -> dict[str, Any]:
        token_size = config.vision_config.patch_size * config.vision_config.spatial_merge_size
        return {"frame_size": TOKENS_A_SIDE * token_size, "layout_settings": {"token_size": token_size}}

    def frame(self, position: int, time: float, rows: int, columns: int) -> list[Piece]:
        return self._block(rows * columns)

    def _block(self, tokens: int) -> list[Piece]:
        return ["<|vision_start|>", Slots(TokenType.VISUAL, tokens), "<|vision_end|>"]

    def frame_pixels(self, frames: np.ndarray) -> Pixels:
        stock = self.image_processor
        normalised = super().frame_pixels(frames)["pixel_values"]
        sizes = stock.patch_size, stock.merge_size, stock.temporal_patch_size
        patches, rows, columns = stock.patchify(normalised, *sizes)
        grids = torch.tensor([[1, rows, columns]] * len(frames))
        return {"pixel_values": patches.flatten(0, 1), "image_grid_thw": grids}

    def still(self, image: Image.Image, is_alone: bool) -> Still:
        pixels = dict(self.image_processor([image], return_tensors="pt"))
        return Still(self._block(len(pixels["pixel_values"]) // self.image_processor.merge_size**2), pixels)


class Qwen3VLLayout(QwenVLLayout):
    def frame(self, position: int, time: float, rows: int, columns: int) -> list[Piece]:
        return [f"<{time:.1f} seconds>", *super().frame(position, time, rows, columns)]


class QwenVL(Backbone):
    """Frames go in as images: Qwen's video path merges pairs of frames, which leaves no token for each."""

    name, layout = "Qwen2.5-VL", QwenVLLayout
    vision = "visual"
    projector: tuple[str, ...] = ("visual.merger",)
    key_mapping = {r"^visual\.": "model.visual.", r"^model\.(?!language_model|visual)": "model.language_model."}

    def blank(self) -> dict[str, Tensor]:
        vision = self.config.vision_config
        side, values = vision.spatial_merge_size, 3 * vision.temporal_patch_size * vision.patch_size**2
        return {"pixel_values": torch.ones(side**2, values), "image_grid_thw": torch.tensor([[1, side, side]])}

    def encode(self, model: PreTrainedModel, pixel_values: Tensor, **layout: Tensor) -> Tensor:
        grids = layout["image_grid_thw"]
        chunks = grids.split(chunk_size(len(grids), len(pixel_values) // len(grids), pixel_values.device))
        pixels = pixel_values.split([int(chunk.prod(-1).sum()) for chunk in chunks])
        outputs = [model.visual(chunk, grid_thw=grid) for chunk, grid in zip(pixels, chunks, strict=True)]
        return torch.cat([torch.stack(self._levels(output), 1) for output in outputs])

    def _levels(self, output: ModelOutput) -> list[Tensor]:
        return [output.pooler_output]

    def positions(
        self, model: PreTrainedModel, token_types: Tensor, attention_mask: Tensor, grids: Tensor | None
    ) -> Tensor:
        is_visual = (token_types == TokenType.VISUAL).int()
        layout = {"image_grid_thw": grids, "attention_mask": attention_mask}
        return model.get_rope_index(token_types.long(), is_visual, **layout)[0]


class Qwen35(QwenVL):
    name, layout = "Qwen3.5", Qwen3VLLayout
    unsplittable = ("Qwen3_5VisionModel", "Qwen3_5MoeVisionModel")
    ignored_tensors = (r"^mtp\.",)  # the head for speculative decoding


class Qwen3VL(QwenVL):
    """Features from inside the tower are added to the language model's first layers (DeepStack)."""

    name, layout = "Qwen3-VL", Qwen3VLLayout
    projector = ("visual.merger", "visual.deepstack_merger_list")
    unsplittable = ("Qwen3VLVisionModel", "Qwen3VLMoeVisionModel")

    def _levels(self, output: ModelOutput) -> list[Tensor]:
        return [output.pooler_output, *(level.to(output.pooler_output.device) for level in output.deepstack_features)]

    def language_inputs(self, model: PreTrainedModel, tokens: Tokens) -> dict[str, Any]:
        if tokens.features is None:
            return {}
        deeper = tokens.features[:, 1:].unbind(1)
        return {"visual_pos_masks": tokens.types == TokenType.VISUAL, "deepstack_visual_embeds": deeper}
