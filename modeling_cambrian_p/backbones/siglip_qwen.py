"""The family of the released checkpoints: a SigLIP tower and a Qwen2 language model."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.siglip import modeling_siglip

from ..tokens import ImageKind, plan_tiling
from .base import Backbone, is_training_distributed


class SiglipQwen(Backbone):
    """LLaVA-OneVision's modules, with another pooling and no final norm in the tower."""

    vision = "vision_tower"
    projector = ("multi_modal_projector", "image_newline")
    unused = ("vision_tower.post_layernorm",)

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

        def with_newlines(grid: Tensor) -> Tensor:
            newline = model.image_newline.to(grid).expand(*grid.shape[:-2], 1, -1)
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
