"""Int8 weights on a CPU, where the quantisation libraries are slower than not quantising."""

from typing import Any

import torch
from torch import Tensor, nn

from ..modeling_cambrian_p import CambrianPForConditionalGeneration
from .torch_private import has_fast_int8, int8_matmul, int8_weight_linear

FEW_ROWS = 8  # up to here, widening each weight to bfloat16 as it is read is faster than integer products
BLOCK_ROWS = 128  # their int32 sums stay in cache


class Int8Linear(nn.Module):
    """Int8 weights, with a scale for each output."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, self.bias = linear.weight.detach(), linear.bias
        self.scale = nn.Buffer(weight.abs().amax(1).float().clamp(min=1e-12) / 127)
        pairs = zip(weight.split(512), self.scale.split(512), strict=True)  # no float32 copy of a whole layer
        self.weight = nn.Buffer(torch.cat([(rows / scale[:, None]).round().to(torch.int8) for rows, scale in pairs]))

    def forward(self, states: Tensor) -> Tensor:
        rows = states.flatten(0, -2)
        min_rows = FEW_ROWS + 1 if rows.dtype == torch.bfloat16 else 1
        if has_fast_int8() and len(rows) >= min_rows:
            output = torch.cat([self._in_integers(block) for block in rows.split(BLOCK_ROWS)])
        else:
            output = int8_weight_linear(rows, self.weight, self.scale)
        return (output if self.bias is None else output + self.bias).unflatten(0, states.shape[:-1])

    def _in_integers(self, rows: Tensor) -> Tensor:
        """Each activation is split into a coarse and a fine int8 part, so that outliers do not ruin the precision."""
        step = rows.abs().amax(1, keepdim=True).float().clamp(min=1e-12) / 127
        units = rows / step
        digits = torch.cat([units, (units - units.round()) * 254]).round().to(torch.int8)
        coarse, fine = int8_matmul(digits, self.weight.T).chunk(2)
        return fine.float().div_(254).add_(coarse).mul_(step).mul_(self.scale).to(rows.dtype)

    def _save_to_state_dict(self, *args: Any) -> None:
        raise ValueError("A model loaded with quantize='int8' is for running only; save one loaded without it.")


def to_int8(model: CambrianPForConditionalGeneration) -> None:
    """Quantise all but the tower, which is bound by arithmetic and not by memory, and the head's narrow layers."""
    for name, module in list(model.named_modules()):
        is_chosen = name.startswith((f"model.{model.backbone.language}.", "lm_head", "pose_head"))
        if is_chosen and isinstance(module, nn.Linear) and module.in_features % 16 == 0 and module.out_features >= 32:
            model.set_submodule(name, Int8Linear(module))
