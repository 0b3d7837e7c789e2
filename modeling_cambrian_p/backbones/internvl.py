"""InternVL 2.5, 3 and 3.5, in their `-hf` checkpoints."""

import math
from typing import Any

from PIL import Image
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from ..tokens import Piece, Slots, TokenType
from .base import LLAVA_KEY_MAPPING, Backbone, side_of
from .layout import Layout, Still


class InternVLLayout(Layout):
    placeholder = "<IMG_CONTEXT>"
    markers = ("<IMG_CONTEXT>", "<video>")
    between_frames = "\n"
    has_fixed_size = True

    @classmethod
    def defaults(cls, config: PreTrainedConfig) -> dict[str, Any]:
        vision = config.vision_config
        token_size = round(side_of(vision.patch_size) / config.downsample_ratio)
        return {"frame_size": side_of(vision.image_size), "layout_settings": {"token_size": token_size}}

    def stock_processor_arguments(self) -> dict[str, Any]:
        return {"image_seq_length": math.prod(self.grid((1, 1), "stretch"))}

    def frame(self, position: int, time: float, rows: int, columns: int) -> list[Piece]:
        return [f"Frame{position + 1}: <img>", Slots(TokenType.VISUAL, rows * columns), "</img>"]

    def still(self, image: Image.Image, is_alone: bool) -> Still:
        tiles = self.image_processor([image], crop_to_patches=True, return_tensors="pt")["pixel_values"]
        count = len(tiles) * math.prod(self.grid((1, 1), "stretch"))
        return Still(["<img>", Slots(TokenType.VISUAL, count), "</img>"], {"pixel_values": tiles})


class InternVL(Backbone):
    name, layout = "InternVL", InternVLLayout
    vision = "vision_tower"
    projector = ("multi_modal_projector",)
    unsplittable = ("InternVLVisionEmbeddings",)
    key_mapping = LLAVA_KEY_MAPPING

    def encode(self, model: PreTrainedModel, pixel_values: Tensor, **layout: Tensor) -> Tensor:
        def tower(tiles: Tensor) -> Tensor:
            return model.get_image_features(tiles, return_dict=True).pooler_output

        return self._by_chunks(tower, pixel_values).flatten(0, 1)[:, None]
