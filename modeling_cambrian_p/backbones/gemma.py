"""Gemma 4, with a vision tower or, as in the "unified" checkpoints, with only a patch embedding."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import Gemma4AudioFeatureExtractor, PreTrainedConfig, PreTrainedModel
from transformers.masking_utils import create_masks_for_generate
from transformers.models.gemma4.modeling_gemma4 import create_masks_for_vision_model, get_block_sequence_ids_for_mask

from ..tokens import Piece, Slots, TokenType
from .base import Backbone, Tokens, chunk_size
from .layout import Layout, Pixels, Still

TOKENS_A_SIDE = 8  # upstream gives a video's frame up to 70 tokens
TOKEN_BUDGETS = (70, 140, 280, 560, 1120)  # the image processor takes only these


class GemmaLayout(Layout):
    placeholder = "<|image|>"
    markers = ("<|image|>", "<|video|>")
    opening, between_frames = "<bos>", " "
    keeps_aspect = True

    @classmethod
    def defaults(cls, config: PreTrainedConfig) -> dict[str, Any]:
        token_size = config.vision_config.patch_size * config.vision_config.pooling_kernel_size
        return {"frame_size": TOKENS_A_SIDE * token_size, "layout_settings": {"token_size": token_size}}

    def stock_processor_arguments(self) -> dict[str, Any]:
        return {"feature_extractor": Gemma4AudioFeatureExtractor()}

    def frame(self, position: int, time: float, rows: int, columns: int) -> list[Piece]:
        minutes, seconds = divmod(int(time + 1e-6), 60)
        return [f"{minutes:02d}:{seconds:02d} <|image>", Slots(TokenType.VISUAL, rows * columns), "<image|>"]

    def frame_pixels(self, frames: np.ndarray) -> Pixels:
        count = frames.shape[1] * frames.shape[2] / self.token_size**2
        if count > TOKEN_BUDGETS[-1]:
            raise ValueError(f"Gemma takes up to {TOKEN_BUDGETS[-1]} tokens a frame, not {count:g}; lower frame_size.")
        budget = next(budget for budget in TOKEN_BUDGETS if budget >= count)
        images = list(torch.from_numpy(frames).permute(0, 3, 1, 2))
        return self._patches(images, do_resize=False, max_soft_tokens=budget, input_data_format="channels_first")[0]

    def still(self, image: Image.Image, is_alone: bool) -> Still:
        pixels, count = self._patches([image])
        return Still(["<|image>", Slots(TokenType.VISUAL, count), "<image|>"], pixels)

    def _patches(self, images: list[Any], **options: Any) -> tuple[Pixels, int]:
        """For images of one size, without upstream's padding, and the tokens of each."""
        output = self.image_processor(images, return_tensors="pt", **options)
        length = int((output["image_position_ids"][0, :, 0] >= 0).sum())
        # Each image's (x, y) pairs go in one row, since a pipeline's batching keeps only the first of a 3-D tensor.
        positions = output["image_position_ids"][:, :length].flatten(1)
        pixels = {"pixel_values": output["pixel_values"][:, :length], "image_position_ids": positions}
        return pixels, int(output["num_soft_tokens_per_image"][0])

    def join(self, items: list[Pixels]) -> Pixels:
        def padded(key: str, value: int) -> Tensor:
            return pad_sequence([one for item in items for one in item[key]], batch_first=True, padding_value=value)

        return {"pixel_values": padded("pixel_values", 0), "image_position_ids": padded("image_position_ids", -1)}


class Gemma4(Backbone):
    name, layout = "Gemma 4", GemmaLayout
    vision = "vision_tower"
    projector: tuple[str, ...] = ("embed_vision",)
    unused = ("audio_tower", "embed_audio")
    unsplittable = ("Gemma4VisionModel", "Gemma4UnifiedVisionEmbedder")

    def blank(self) -> dict[str, Tensor]:
        vision = self.config.vision_config
        places = torch.cartesian_prod(*[torch.arange(vision.pooling_kernel_size)] * 2)
        pixels = torch.ones(1, len(places), 3 * vision.patch_size**2)
        return {"pixel_values": pixels, "image_position_ids": places[None]}

    def encode(self, model: PreTrainedModel, pixel_values: Tensor, **layout: Tensor) -> Tensor:
        size = chunk_size(len(pixel_values), pixel_values.shape[1], pixel_values.device)
        positions = layout["image_position_ids"].reshape(len(pixel_values), -1, 2)
        chunks = zip(pixel_values.split(size), positions.split(size), strict=True)
        outputs = [model.get_image_features(*chunk, return_dict=True).pooler_output for chunk in chunks]
        return torch.cat([image for output in outputs for image in output])[:, None]

    def language_inputs(self, model: PreTrainedModel, tokens: Tokens) -> dict[str, Any]:
        text, inputs = self.config.text_config, {}
        if text.to_dict().get("hidden_size_per_layer_input"):  # every layer gets an embedding of the token's id
            if tokens.ids is None:
                raise ValueError("This Gemma looks tokens up in every layer, so give input_ids beside inputs_embeds.")
            ids = tokens.ids.masked_fill(tokens.types.to(tokens.ids.device).bool(), text.pad_token_id)  # all but text
            inputs["per_layer_inputs"] = model.language_model.get_per_layer_inputs(ids, None)
        if text.use_bidirectional_attention == "vision" and tokens.features is not None:
            inputs["attention_mask"] = self._masks_within_images(tokens)
        return inputs

    def _masks_within_images(self, tokens: Tokens) -> dict[str, Tensor]:
        """The tokens of an image see each other in both directions."""
        images = get_block_sequence_ids_for_mask(tokens.types, tokens.embeds.device)
        images = F.pad(images, (0 if tokens.cache is None else int(tokens.cache.get_seq_length()), 0), value=-1)
        inputs = {"inputs_embeds": tokens.embeds, "attention_mask": tokens.attention_mask, "cache": tokens.cache}
        return self._create_masks(self.config.text_config, position_ids=None, block_sequence_ids=images, **inputs)

    _create_masks = staticmethod(create_masks_for_vision_model)

    def finish_logits(self, logits: Tensor) -> Tensor:
        cap = self.config.text_config.final_logit_softcapping
        return logits if cap is None else cap * torch.tanh(logits / cap)


class Gemma4Unified(Gemma4):
    vision = "embed_vision"
    projector = ("embed_vision.multimodal_embedder",)
    _create_masks = staticmethod(create_masks_for_generate)

    def blank(self) -> dict[str, Tensor]:
        values = 3 * self.config.vision_config.model_patch_size**2
        return {"pixel_values": torch.ones(1, 1, values), "image_position_ids": torch.zeros(1, 1, 2, dtype=torch.long)}
