"""Qwen2.5-VL and Qwen3-VL."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from ..tokens import TokenType
from .base import Backbone, chunk_size


class QwenVL(Backbone):
    """Frames go in as images: Qwen's video path merges pairs of frames, which leaves no token for each."""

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


class Qwen3VL(QwenVL):
    projector = ("visual.merger", "visual.deepstack_merger_list")
    unsplittable = ("Qwen3VLVisionModel",)

    def _levels(self, output: ModelOutput) -> list[Tensor]:
        return [output.pooler_output, *(level.to(output.pooler_output.device) for level in output.deepstack_features)]

    def language_inputs(self, features: Tensor, is_visual: Tensor) -> dict[str, Any]:
        return {"visual_pos_masks": is_visual, "deepstack_visual_embeds": features[:, 1:].unbind(1)}
