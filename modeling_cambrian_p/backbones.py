"""What differs between backbone families on the model's side: encoding pixels, and positions.

A family holds no weights. It works on upstream's headless model, which the Cambrian-P model owns.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModel

from .siglip import SiglipEncoderLayer
from .tokens import ImageKind, TokenType, plan_tiling

PIXEL_INPUTS = ("pixel_values", "pixel_attention_mask", "image_grid_thw", "image_kinds", "image_sizes")
PATCHES_AT_ONCE = {"cpu": 1024, "gpu": 32768}  # through the tower


class Backbone:
    # Module names inside the headless model.
    language = "language_model"
    vision: str
    projector: tuple[str, ...]
    unused: tuple[str, ...] = ()
    unsplittable: tuple[str, ...] = ()  # classes that fail when spread over devices, though upstream does not say so
    key_mapping: dict[str, str] | None = None  # from the tensor names in stock checkpoints

    def __init__(self, config: Any) -> None:
        self.config = config.vlm_config
        self.pooled_side = config.pooled_side

    def build(self) -> Any:
        return AutoModel.from_config(self.config)

    def encode(self, model: Any, pixel_values: Tensor, **layout: Tensor) -> Tensor:
        """Features `(visual tokens, levels, hidden)`. Level 0 is the input embedding; others join later layers."""
        raise NotImplementedError

    def blank(self) -> dict[str, Tensor]:
        """The smallest input that uses every visual weight."""
        size = self.config.vision_config.image_size
        return {"pixel_values": torch.ones(1, 3, size, size)}

    def positions(self, model: Any, token_types: Tensor, attention_mask: Tensor, grids: Tensor | None) -> Tensor:
        return (attention_mask.long().cumsum(-1) - 1).clamp(min=0)

    def language_inputs(self, features: Tensor, is_visual: Tensor) -> dict[str, Any]:
        return {}

    def _by_chunks(self, tower: Callable[[Tensor], Tensor], tiles: Tensor) -> Tensor:
        patches = tiles[0, 0].numel() // self.config.vision_config.patch_size**2
        chunks = tiles.split(_chunk_size(len(tiles), patches, tiles.device))
        # With channels last the patches come out in rows. Otherwise every residual sum would transpose them.
        return torch.cat([tower(chunk.contiguous(memory_format=torch.channels_last)) for chunk in chunks])


def _in_lockstep() -> bool:
    """Whether other ranks may be sharing weights or gradients with this one.

    They then wait for each other at every module, so all must call the same modules in the same order, whatever
    their rows hold. Inference on several processes gives each a model of its own.
    """
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return is_distributed and not torch.is_inference_mode_enabled()


def _chunk_size(items: int, patches_each: int, device: torch.device) -> int:
    """Chunks bound memory and stay in a CPU's cache."""
    if _in_lockstep():
        return items
    return max(1, PATCHES_AT_ONCE["cpu" if device.type == "cpu" else "gpu"] // patches_each)


class SiglipQwen(Backbone):
    """The released family: LLaVA-OneVision's modules, with another pooling and no final norm in the tower."""

    vision = "vision_tower"
    projector = ("multi_modal_projector", "image_newline")
    unused = ("vision_tower.post_layernorm",)

    def build(self) -> Any:
        model = super().build()
        for layer in model.vision_tower.encoder.layers:
            layer.__class__ = SiglipEncoderLayer
        return model

    def blank(self) -> dict[str, Tensor]:
        return super().blank() | {
            "image_kinds": torch.tensor([ImageKind.FRAME]),
            "image_sizes": torch.ones(1, 2).long(),
        }

    def encode(self, model: Any, pixel_values: Tensor, **layout: Tensor) -> Tensor:
        tower, projector = model.vision_tower, model.multi_modal_projector
        vision = self.config.vision_config
        side = vision.image_size // vision.patch_size
        kinds = layout["image_kinds"].tolist()

        read, weights = (torch.from_numpy(x).to(pixel_values.device) for x in _pooling(side, self.pooled_side))

        def patches(tiles: Tensor, kept: Tensor | None = None) -> Tensor:
            states, (*earlier, last) = tower.embeddings(tiles), tower.encoder.layers
            for layer in earlier:
                states = layer(states)
            return last(states, kept=kept)

        def frames(tiles: Tensor) -> Tensor:
            # Pooling reads few of the patches and commutes with a linear layer, so the last layers skip most work.
            if side == self.pooled_side:
                return projector(patches(tiles))
            hidden = projector.act(projector.linear_1(patches(tiles, read)))
            return projector.linear_2(weights.to(hidden) @ hidden)

        def with_newlines(grid: Tensor) -> Tensor:
            newline = model.image_newline.to(grid).expand(*grid.shape[:-2], 1, -1)
            return torch.cat([grid, newline], -2).flatten(0, -2)

        if set(kinds) == {ImageKind.FRAME} and not _in_lockstep():
            return with_newlines(self._by_chunks(frames, pixel_values).unflatten(1, (self.pooled_side, -1)))[:, None]

        grids = iter(self._by_chunks(lambda tiles: projector(patches(tiles)), pixel_values).unflatten(1, (side, side)))
        features = [model.image_newline[None][:0]]  # in the graph even if unused, as distributed training needs
        for kind, size_hw in zip(kinds, layout["image_sizes"].tolist(), strict=True):
            grid = next(grids)
            if kind == ImageKind.FRAME:
                features.append(with_newlines(_resize(grid, (self.pooled_side, self.pooled_side))))
                continue
            features.append(grid.flatten(0, 1))
            if kind == ImageKind.TILED:
                tiling = plan_tiling(size_hw, self.config.image_grid_pinpoints, vision.image_size, side)
                rows, columns = (length // vision.image_size for length in tiling.canvas_hw)
                canvas = torch.cat([torch.cat([next(grids) for _ in range(columns)], 1) for _ in range(rows)])
                top, left = tiling.margin_hw
                canvas = canvas[top : rows * side - top, left : columns * side - left]
                features.append(with_newlines(_resize(canvas, tiling.grid_hw)))
        return torch.cat([feature.to(features[-1]) for feature in features])[:, None]


def _resize(grid: Tensor, size_hw: tuple[int, int]) -> Tensor:
    return F.interpolate(grid.permute(2, 0, 1)[None], size_hw, mode="bilinear")[0].permute(1, 2, 0)


@lru_cache
def _pooling(side: int, pooled_side: int) -> tuple[np.ndarray, np.ndarray]:
    """Which patches bilinear pooling reads, and its matrix over those."""
    basis = torch.eye(side**2, dtype=torch.float32, device="cpu").view(side, side, -1)
    weights = _resize(basis, (pooled_side, pooled_side)).flatten(0, 1).numpy()
    read = np.flatnonzero(weights.any(0))
    return read, weights[:, read]


class SmolVLM(Backbone):
    language = "text_model"
    vision = "vision_model"
    projector = ("connector",)
    unsplittable = ("SmolVLMVisionEmbeddings", "SmolVLMEncoderLayer")

    def encode(self, model: Any, pixel_values: Tensor, **layout: Tensor) -> Tensor:
        if "pixel_attention_mask" in layout:  # upstream's processor pads its batches
            features = model.get_image_features(pixel_values, layout["pixel_attention_mask"], return_dict=True)
            return torch.cat(features.pooler_output)[:, None]
        dtype = model.vision_model.post_layernorm.weight.dtype

        def tower(tiles: Tensor) -> Tensor:
            return model.connector(model.vision_model(tiles.to(dtype)).last_hidden_state)

        return self._by_chunks(tower, pixel_values.flatten(0, -4)).flatten(0, 1)[:, None]


class QwenVL(Backbone):
    """Frames go in as images: Qwen's video path merges pairs of frames, which leaves no token for each."""

    vision = "visual"
    projector: tuple[str, ...] = ("visual.merger",)
    key_mapping = {r"^visual\.": "model.visual.", r"^model\.(?!language_model|visual)": "model.language_model."}

    def blank(self) -> dict[str, Tensor]:
        vision = self.config.vision_config
        side, values = vision.spatial_merge_size, 3 * vision.temporal_patch_size * vision.patch_size**2
        return {"pixel_values": torch.ones(side**2, values), "image_grid_thw": torch.tensor([[1, side, side]])}

    def encode(self, model: Any, pixel_values: Tensor, **layout: Tensor) -> Tensor:
        grids = layout["image_grid_thw"]
        chunks = grids.split(_chunk_size(len(grids), len(pixel_values) // len(grids), pixel_values.device))
        pixels = pixel_values.split([int(chunk.prod(-1).sum()) for chunk in chunks])
        outputs = [model.visual(chunk, grid_thw=grid) for chunk, grid in zip(pixels, chunks, strict=True)]
        return torch.cat([torch.stack(self._levels(output), 1) for output in outputs])

    def _levels(self, output: Any) -> list[Tensor]:
        return [output.pooler_output]

    def positions(self, model: Any, token_types: Tensor, attention_mask: Tensor, grids: Tensor | None) -> Tensor:
        is_visual = (token_types == TokenType.VISUAL).int()
        return model.get_rope_index(token_types.long(), is_visual, image_grid_thw=grids, attention_mask=attention_mask)[
            0
        ]


class Qwen3VL(QwenVL):
    projector = ("visual.merger", "visual.deepstack_merger_list")
    unsplittable = ("Qwen3VLVisionModel",)

    def _levels(self, output: Any) -> list[Tensor]:
        return [output.pooler_output, *(level.to(output.pooler_output.device) for level in output.deepstack_features)]

    def language_inputs(self, features: Tensor, is_visual: Tensor) -> dict[str, Any]:
        return {"visual_pos_masks": is_visual, "deepstack_visual_embeds": features[:, 1:].unbind(1)}


BACKBONES = {"llava_onevision": SiglipQwen, "smolvlm": SmolVLM, "qwen2_5_vl": QwenVL, "qwen3_vl": Qwen3VL}
STOCK_TYPES = ("smolvlm", "qwen2_5_vl", "qwen3_vl")
