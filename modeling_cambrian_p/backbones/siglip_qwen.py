"""The family of the released checkpoints: a SigLIP tower and a Qwen2 language model."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.siglip import modeling_siglip

from ..tokens import ImageKind, Piece, Slots, TokenType, plan_tiling
from .base import Backbone, is_training_distributed
from .fitting import crop_as_released, view_size
from .layout import CHATML_TEMPLATE, Layout, Pixels, Still


@dataclass(frozen=True)
class SiglipQwenLayout(Layout):
    """
    Args:
        as_released: The authors' models saw crops without antialiasing, and learned the field of view of the central
            square even from stretched frames.
    """

    patches: int
    canvases_wh: list[list[int]]
    as_released: bool

    markers = ("<image>", "<image>")
    has_fixed_size = True
    tokens_after_row = 1  # a learned newline
    tokens_after_still = 0  # after each of several
    chat_template = CHATML_TEMPLATE.replace(
        "MEDIA", "{{ '<image>' + (' ' if not loop.last and loop.nextitem.type != 'text' else '\\n') }}"
    )

    def fit(self, frame: np.ndarray, fit: str, size_hw: tuple[int, int]) -> np.ndarray:
        if self.as_released and fit == "crop":
            return crop_as_released(frame, self.frame_size)
        return super().fit(frame, fit, size_hw)

    def view_size(self, source_hw: tuple[int, ...], fit: str) -> tuple[int, int]:
        return view_size(source_hw, "crop" if self.as_released and fit == "stretch" else fit)

    def frame(self, position: int, time: float, rows: int, columns: int) -> list[Piece]:
        return [Slots(TokenType.VISUAL, rows * (columns + self.tokens_after_row))]

    def frame_pixels(self, frames: np.ndarray) -> Pixels:
        sizes = torch.tensor(frames.shape[1:3]).expand(len(frames), 2)
        kinds = torch.full((len(frames),), ImageKind.FRAME)
        return super().frame_pixels(frames) | {"image_kinds": kinds, "image_sizes": sizes}

    def still(self, image: Image.Image, is_alone: bool) -> Still:
        side, array = self.frame_size, np.asarray(image)
        tiles = [self.fit(array, "stretch" if is_alone else "pad", (side, side))]
        count = self.patches**2 + (0 if is_alone else self.tokens_after_still)
        if is_alone:
            tiling = plan_tiling((image.height, image.width), self.canvases_wh, side, self.patches)
            height, width = tiling.canvas_hw
            if width / image.width < height / image.height:
                size_wh = width, min(math.ceil(image.height * (width / image.width)), height)
            else:
                size_wh = min(math.ceil(image.width * (height / image.height)), width), height
            canvas = Image.new("RGB", (width, height))
            corner = (width - size_wh[0]) // 2, (height - size_wh[1]) // 2
            canvas.paste(image.resize(size_wh, int(self.image_processor.resample)), corner)
            array = np.asarray(canvas)
            tiles += [array[y : y + side, x : x + side] for y in range(0, height, side) for x in range(0, width, side)]
            count += tiling.grid_hw[0] * (tiling.grid_hw[1] + 1)
        pixels = super().frame_pixels(np.stack(tiles))
        pixels["image_kinds"] = torch.tensor([ImageKind.TILED if is_alone else ImageKind.WHOLE])
        pixels["image_sizes"] = torch.tensor([[image.height, image.width]])
        return Still([Slots(TokenType.VISUAL, count)], pixels)


class SiglipQwen(Backbone):
    """LLaVA-OneVision's modules, with another pooling and no final norm in the tower."""

    vision = "vision_tower"
    projector = ("multi_modal_projector", "image_newline")
    unused = ("vision_tower.post_layernorm",)
    layout: type[SiglipQwenLayout] = SiglipQwenLayout

    def build(self) -> PreTrainedModel:
        model = super().build()
        for layer in model.vision_tower.encoder.layers:
            layer.__class__ = SiglipEncoderLayer
        return model

    def blank(self) -> dict[str, Tensor]:
        layout = {"image_kinds": torch.tensor([ImageKind.FRAME]), "image_sizes": torch.ones(1, 2).long()}
        return super().blank() | layout

    def encode(self, model: PreTrainedModel, pixel_values: Tensor, **layout: Tensor) -> Tensor:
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

        def with_newlines(grid: Tensor, count: int = self.layout.tokens_after_row) -> Tensor:
            newline = model.image_newline.to(grid).expand(*grid.shape[:-2], count, -1)
            return torch.cat([grid, newline], -2).flatten(0, -2)

        if set(kinds) == {ImageKind.FRAME} and not is_training_distributed():
            return with_newlines(self._by_chunks(frames, pixel_values).unflatten(1, (self.pooled_side, -1)))[:, None]

        grids = iter(self._by_chunks(lambda tiles: projector(patches(tiles)), pixel_values).unflatten(1, (side, side)))
        features = [model.image_newline[None][:0]]  # in the graph even if unused, as distributed training needs
        for kind, size_hw in zip(kinds, layout["image_sizes"].tolist(), strict=True):
            grid = next(grids)
            if kind == ImageKind.FRAME:
                features.append(with_newlines(_resize(grid, (self.pooled_side, self.pooled_side))))
                continue
            num_newlines = self.layout.tokens_after_still if kind == ImageKind.WHOLE else 0
            features.append(with_newlines(grid.flatten(0, 1), num_newlines))
            if kind == ImageKind.TILED:
                tiling = plan_tiling(size_hw, self.config.image_grid_pinpoints, vision.image_size, side)
                rows, columns = (length // vision.image_size for length in tiling.canvas_hw)
                canvas = torch.cat([torch.cat([next(grids) for _ in range(columns)], 1) for _ in range(rows)])
                top, left = tiling.margin_hw
                canvas = canvas[top : rows * side - top, left : columns * side - left]
                features.append(with_newlines(_resize(canvas, tiling.grid_hw), count=1))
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


class SiglipEncoderLayer(modeling_siglip.SiglipEncoderLayer):
    """Can skip the patches that pooling never reads. It keeps upstream's class name, by which models are sharded."""

    def forward(
        self, states: Tensor, attention_mask: Tensor | None = None, kept: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        """With `kept`, only those patches' outputs. They still attend to all."""
        if kept is None:
            return super().forward(states, attention_mask, **kwargs)
        kept = kept.to(states.device)
        attention, normed = self.self_attn, self.layer_norm1(states)
        projected = attention.q_proj(normed.index_select(1, kept)), attention.k_proj(normed), attention.v_proj(normed)
        heads = (x.unflatten(-1, (-1, attention.head_dim)).transpose(1, 2) for x in projected)
        implementation = attention.config._attn_implementation
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(implementation, modeling_siglip.eager_attention_forward)
        dropout = attention.dropout if self.training else 0.0
        attended, _ = attend(attention, *heads, None, is_causal=False, scaling=attention.scale, dropout=dropout)
        states = states.index_select(1, kept) + attention.out_proj(attended.flatten(2))
        return states + self.mlp(self.layer_norm2(states))
