"""SmolVLM2."""

from datetime import timedelta
from typing import Any

import torch
from num2words import num2words
from PIL import Image
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.models.smolvlm.processing_smolvlm import DEFAULT_CHAT_TEMPLATE

from ..tokens import Piece, Slots, TokenType, VideoOutline
from .base import Backbone
from .layout import Layout, Pixels, Still


class SmolVLMLayout(Layout):
    placeholder = "<image>"
    edge = "<fake_token_around_image>"

    @classmethod
    def defaults(cls, config: PreTrainedConfig) -> dict[str, Any]:
        vision = config.vision_config
        settings = {"chat_template": DEFAULT_CHAT_TEMPLATE, "frame_size": vision.image_size, "num_frames": 16}
        return settings | {"layout_settings": {"token_size": vision.patch_size * config.scale_factor}}

    def stock_processor_arguments(self) -> dict[str, Any]:
        self.image_processor.max_image_size = {"longest_edge": self.frame_size}
        return {"image_seq_len": (self.frame_size // self.token_size) ** 2}

    def video(self, outline: VideoOutline) -> list[Piece]:
        what = "frames from a"
        if not outline.camera_tokens:
            what = f"{num2words(len(outline.times))} {what} {timedelta(seconds=int(outline.duration + 1e-6))} [H:MM:SS]"
        return [f"You are provided the following series of {what} video.\n", *super().video(outline), "\n\n"]

    def frame(self, position: int, time: float, rows: int, columns: int) -> list[Piece]:
        minutes, seconds = divmod(int(time + 1e-6), 60)
        opening = f"\nFrame from {minutes:02d}:{seconds:02d}:{self.edge}<global-img>"
        return [opening, Slots(TokenType.VISUAL, rows * columns), self.edge]

    def still(self, image: Image.Image, is_alone: bool) -> Still:
        size = {"longest_edge": self.frame_size}
        output = self.image_processor([[image]], max_image_size=size, return_row_col_info=True, return_tensors="pt")
        tile = Slots(TokenType.VISUAL, round(self.frame_size / self.token_size) ** 2)
        pieces: list[Piece] = []
        for row in range(int(output["rows"][0][0])):
            for column in range(int(output["cols"][0][0])):
                pieces += [f"{self.edge}<row_{row + 1}_col_{column + 1}>", tile]
            pieces.append("\n")
        pieces += ["\n" if pieces else "", f"{self.edge}<global-img>", tile, self.edge]
        return Still(pieces, {"pixel_values": output["pixel_values"][0]})

    def join(self, items: list[Pixels]) -> Pixels:
        return {"pixel_values": super().join(items)["pixel_values"].flatten(0, -4)[None]}  # upstream's five dimensions


class SmolVLM(Backbone):
    name, layout = "SmolVLM2", SmolVLMLayout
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
