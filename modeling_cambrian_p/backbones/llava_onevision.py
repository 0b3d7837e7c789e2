"""Stock LLaVA-OneVision. It has the released family's modules, but pools to half the side and has other newlines."""

import math
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from ..configuration_cambrian_p import CambrianPConfig
from ..tokens import Piece, VideoOutline
from .base import LLAVA_KEY_MAPPING, Tokens
from .siglip_qwen import SiglipQwen, SiglipQwenLayout


class LlavaOnevisionLayout(SiglipQwenLayout):
    placeholder = "<image>"
    markers = ("<image>", "<video>")
    chat_template = ""
    tokens_after_row, tokens_after_still = 0, 1

    @classmethod
    def defaults(cls, config: PreTrainedConfig) -> dict[str, Any]:
        size = config.vision_config.image_size
        patches = size // config.vision_config.patch_size
        settings = {"token_size": size / math.ceil(patches / 2), "patches": patches, "as_released": False}
        return {"frame_size": size, "layout_settings": settings | {"canvases_wh": config.image_grid_pinpoints}}

    def stock_processor_arguments(self) -> dict[str, Any]:
        return {"num_image_tokens": self.patches**2, "vision_feature_select_strategy": "full"}

    def is_alone(self, kinds: list[str]) -> bool:
        return kinds.count("image") == 1

    def video(self, outline: VideoOutline) -> list[Piece]:
        """One learned newline ends a video. It belongs to no frame, so a text token stands for it."""
        return [*super().video(outline), "<video>"]


class LlavaOnevision(SiglipQwen):
    name, layout = "LLaVA-OneVision", LlavaOnevisionLayout
    key_mapping = LLAVA_KEY_MAPPING

    def __init__(self, config: CambrianPConfig) -> None:
        super().__init__(config)
        vision = self.config.vision_config
        self.pooled_side = math.ceil(vision.image_size // vision.patch_size / 2)
        usual = {"vision_feature_layer": -1, "vision_feature_select_strategy": "full"}
        for key, value in (usual | {"vision_aspect_ratio": "anyres_max_9"}).items():
            if getattr(self.config, key) != value:
                raise ValueError(f"This LLaVA-OneVision has {key}={getattr(self.config, key)!r}; only {value!r} works.")

    def language_inputs(self, model: PreTrainedModel, tokens: Tokens) -> dict[str, Any]:
        if tokens.ids is None:
            return {}
        is_newline = (tokens.ids == self.config.video_token_id).to(tokens.embeds.device)
        newline = model.image_newline.to(tokens.embeds)
        return {"inputs_embeds": torch.where(is_newline[..., None], newline, tokens.embeds)}
