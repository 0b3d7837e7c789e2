"""Attention for bfloat16 on a CPU, as `attn_implementation="cpu_blocks"`.

PyTorch's fused CPU kernel does not use the processor's bfloat16 instructions everywhere, and its matrix products do.
Products over blocks that stay in cache are about twice as fast. Every other case goes to SDPA.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

CPU_BLOCKS = "cpu_blocks"
ROWS = 128  # queries in a causal block
SCORES = 2**21  # in a block of whole heads


def has_fast_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def cpu_blocks(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    length = query.shape[2]
    is_bfloat16 = query.device.type == "cpu" and value.dtype == torch.bfloat16
    if not is_bfloat16 or attention_mask is not None or kwargs.get("dropout") or not 2 * ROWS <= length == key.shape[2]:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    shape, scale = query.shape, kwargs.get("scaling") or query.shape[-1] ** -0.5
    query, key, value = (repeat_kv(x.bfloat16(), shape[1] // x.shape[1]).flatten(0, 1) for x in (query, key, value))
    query = query * scale
    blocks = []
    if module.is_causal if kwargs.get("is_causal") is None else kwargs["is_causal"]:
        mask = query.new_full((ROWS, length + ROWS), -torch.inf).triu(length + 1)
        for start, rows in zip(range(0, length, ROWS), query.split(ROWS, 1), strict=True):
            end = start + rows.shape[1]
            hidden = mask[: end - start, length - start : length - start + end]
            blocks.append(torch.baddbmm(hidden, rows, key[:, :end].mT).softmax(-1) @ value[:, :end])
        output = torch.cat(blocks, 1)
    else:
        heads = zip(*(x.split(max(2, SCORES // length**2)) for x in (query, key, value)), strict=True)
        output = torch.cat([(queries @ keys.mT).softmax(-1) @ values for queries, keys, values in heads])
    return output.view(shape).transpose(1, 2).contiguous(), None


AttentionInterface.register(CPU_BLOCKS, cpu_blocks)
AttentionMaskInterface.register(CPU_BLOCKS, sdpa_mask)
