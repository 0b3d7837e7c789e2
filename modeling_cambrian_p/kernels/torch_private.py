"""Every call to a private part of torch. Each falls back to public operations if a release lacks that part."""

import torch
from torch import Tensor
from torch.nn import functional as F


def _cpu_supports(instructions: str) -> bool:
    check = getattr(torch.cpu, f"_is_{instructions}_supported", None)
    return check is not None and check()


def has_fast_bfloat16() -> bool:
    return _cpu_supports("avx512_bf16")


def has_fast_int8() -> bool:
    return _cpu_supports("vnni")


def onednn_linear(input: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    """oneDNN applies GELU while the product is still in cache. On AMD it is also twice as fast as MKL in float32."""
    if hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        activation, form = ("gelu", "tanh") if gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise(input.contiguous(), weight, bias, activation, [], form)
    output = F.linear(input, weight, bias)
    return F.gelu(output, approximate="tanh") if gelu else output


def int8_matmul(first: Tensor, second: Tensor) -> Tensor:
    """Two int8 matrices to their int32 product."""
    return torch._int_mm(first, second) if hasattr(torch, "_int_mm") else first.int() @ second.int()


def int8_weight_linear(rows: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    """Floating-point rows through int8 weights, which have a scale for each output."""
    if hasattr(torch, "_weight_int8pack_mm"):
        return torch._weight_int8pack_mm(rows.contiguous(), weight, scale.to(rows.dtype))
    return (F.linear(rows.float(), weight.float()) * scale).to(rows.dtype)
