"""SmolVLM2."""

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .base import Backbone


class SmolVLM(Backbone):
    language = "text_model"
    vision = "vision_model"
    projector = ("connector",)
    unsplittable = ("SmolVLMVisionEmbeddings", "SmolVLMEncoderLayer")

    def encode(self, model: PreTrainedModel, pixel_values: Tensor, **layout: Tensor) -> Tensor:
        if "pixel_attention_mask" in layout:  # upstream's processor pads its batches
            features = model.get_image_features(pixel_values, layout["pixel_attention_mask"], return_dict=True)
            return torch.cat(features.pooler_output)[:, None]
        dtype = model.vision_model.post_layernorm.weight.dtype

        def tower(tiles: Tensor) -> Tensor:
            return model.connector(model.vision_model(tiles.to(dtype)).last_hidden_state)

        return self._by_chunks(tower, pixel_values.flatten(0, -4)).flatten(0, 1)[:, None]
