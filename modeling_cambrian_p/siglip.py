"""The released family's tower layer, which can leave out the patches that pooling never reads."""

from typing import Any

from torch import Tensor
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.siglip import modeling_siglip


class SiglipEncoderLayer(modeling_siglip.SiglipEncoderLayer):
    """It keeps upstream's name, by which models are split across devices and ranks."""

    def forward(self, states: Tensor, attention_mask: Any = None, kept: Tensor | None = None, **kwargs: Any) -> Tensor:
        """With `kept`, only those patches' outputs. They still attend to all."""
        if kept is None:
            return super().forward(states, attention_mask, **kwargs)
        kept = kept.to(states.device)
        attention, normed = self.self_attn, self.layer_norm1(states)
        projected = attention.q_proj(normed.index_select(1, kept)), attention.k_proj(normed), attention.v_proj(normed)
        heads = (x.unflatten(-1, (-1, attention.head_dim)).transpose(1, 2) for x in projected)
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(
            attention.config._attn_implementation, modeling_siglip.eager_attention_forward
        )
        dropout = attention.dropout if self.training else 0.0
        attended, _ = attend(attention, *heads, None, is_causal=False, scaling=attention.scale, dropout=dropout)
        states = states.index_select(1, kept) + attention.out_proj(attended.flatten(2))
        return states + self.mlp(self.layer_norm2(states))
