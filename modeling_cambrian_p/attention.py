"""`attn_implementation="blocks"`: SDPA that also takes packed rows, and is faster in bfloat16 on a CPU.

PyTorch's fused CPU kernel does not use the processor's bfloat16 instructions everywhere, and its matrix products do.
Products over blocks that stay in cache are about twice as fast.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from .kernels.torch_private import has_fast_bfloat16

BLOCKS = "blocks"
ROWS = 128  # queries in a causal block
SCORES = 2**20  # attention scores in a non-causal block

# The lengths of the rows that are packed into one sequence. A row is a trunk (such as a video), then any branches
# (such as questions about it). Each branch attends to its trunk, but not to other branches.
Packing = Sequence[Sequence[int]]


def packed_positions(positions: Tensor, packing: Packing) -> Tensor:
    """From positions that run through the whole sequence to those that each row and branch would have alone."""
    pieces = iter(positions.split([length for row in packing for length in row], -1))
    rebased = []
    for row in packing:
        trunk, *branches = (piece - piece[..., :1] for piece in islice(pieces, len(row)))
        rebased += [trunk, *(branch + trunk.max() + 1 for branch in branches)]
    return torch.cat(rebased, -1)


def blocks(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    packing: Packing | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    if packing is None:
        return _attend(module, query, key, value, attention_mask, **kwargs), None
    outputs, lengths = [], [sum(row) for row in packing]
    for row, queries, keys, values in zip(packing, *(x.split(lengths, 2) for x in (query, key, value)), strict=True):
        trunk = np.s_[:, :, : row[0]]
        outputs.append(_attend(module, queries[trunk], keys[trunk], values[trunk], None, **kwargs))
        if len(row) > 1:
            visible = _branch_mask(tuple(row), query.device)
            outputs.append(_attend(module, queries[:, :, row[0] :], keys, values, visible, **kwargs))
    return torch.cat(outputs, 1), None


@lru_cache(maxsize=32)  # every layer asks for the same ones
def _branch_mask(row: tuple[int, ...], device: torch.device) -> Tensor:
    owners = torch.cat([torch.full((length,), number, device=device) for number, length in enumerate(row)])
    return ((owners == owners[row[0] :, None]) | (owners == 0)).tril(row[0])[None, None]


def _attend(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any) -> Tensor:
    shape, length = query.shape, key.shape[2]
    is_causal = module.is_causal if kwargs.get("is_causal") is None else kwargs["is_causal"]
    is_faster = query.is_cpu and value.dtype == torch.bfloat16 and length >= 2 * ROWS and has_fast_bfloat16()
    if not is_faster or mask is not None or kwargs.get("dropout") or (is_causal and shape[2] != length):
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)[0]
    query = query * (kwargs.get("scaling") or shape[-1] ** -0.5)
    query, key, value = (repeat_kv(x.bfloat16(), shape[1] // x.shape[1]).flatten(0, 1) for x in (query, key, value))
    if is_causal:
        # Every block's causal mask is a slice of this one.
        masks, parts = query.new_full((ROWS, length + ROWS), -torch.inf).triu(length + 1), []
        for start, rows in zip(range(0, length, ROWS), query.split(ROWS, 1), strict=True):
            end = start + rows.shape[1]
            block_mask = masks[: end - start, length - start : length - start + end]
            parts.append(torch.baddbmm(block_mask, rows, key[:, :end].mT).softmax(-1) @ value[:, :end])
        output = torch.cat(parts, 1)
    else:
        heads_at_once = max(2, SCORES // (shape[2] * length))
        heads = zip(*(x.split(heads_at_once) for x in (query, key, value)), strict=True)
        output = torch.cat([(queries @ keys.mT).softmax(-1) @ values for queries, keys, values in heads])
    return output.view(shape).transpose(1, 2).contiguous()


AttentionInterface.register(BLOCKS, blocks)
AttentionMaskInterface.register(BLOCKS, sdpa_mask)
