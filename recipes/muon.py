"""Muon for the weight matrices and AdamW for the rest, as one optimiser, which is what the trainer takes.

A small model made from nothing learns several times faster with it than with AdamW alone.
"""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor

MIN_SIDE = 32  # narrower matrices are inputs and outputs, which Muon does not suit


class MuonWithAdamW(torch.optim.AdamW):
    """Groups with `"muon": True` take Muon's steps, scaled so that AdamW's learning rates carry over."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        for group in (group for group in groups if group["muon"]):
            parameters = sorted((p for p in group["params"] if p.grad is not None), key=lambda p: p.shape)
            for shape, same in groupby(parameters, key=lambda p: p.shape):  # one batch for each shape is much faster
                self._muon_step(list(same), group["lr"], group["weight_decay"], max(shape[0], shape[1:].numel()))
        self.param_groups = [group for group in groups if not group["muon"]]
        try:
            return super().step(closure)
        finally:
            self.param_groups = groups

    def _muon_step(self, parameters: list[Any], rate: float, decay: float, longer_side: int) -> None:
        directions = []
        for parameter in parameters:
            state = self.state[parameter]
            if not state:  # AdamW expects a step count in every state that it loads
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
            state["momentum"].lerp_(parameter.grad, 0.05)
            directions.append(parameter.grad.lerp(state["momentum"], 0.95).flatten(1))
        for parameter, update in zip(parameters, _orthogonalise(torch.stack(directions)), strict=True):
            parameter.mul_(1 - rate * decay).sub_(update.reshape_as(parameter), alpha=0.2 * rate * longer_side**0.5)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring every singular value near 1, by five Newton-Schulz steps with Muon's published coefficients."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def suits_muon(name: str, parameter: Tensor) -> bool:
    is_table = any(word in name for word in ("embed_tokens", "position_embedding", "lm_head"))
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= MIN_SIDE and not is_table
