"""The optimiser's parameter groups, and Muon with AdamW as the one optimiser that the trainer takes."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from ...modeling_cambrian_p.backbones.base import Backbone
from .arguments import CambrianPTrainingConfig
from .parameter_groups import PARTS, part_of

MIN_SIDE = 32  # narrower matrices are inputs and outputs, which Muon does not suit


def parameter_groups(
    model: nn.Module, backbone: Backbone, args: CambrianPTrainingConfig, decayed: Collection[str]
) -> list[dict[str, Any]]:
    """Each part of the model has its own learning rate. `decayed` names the parameters that get weight decay."""
    projector_rate = args.learning_rate if args.projector_learning_rate is None else args.projector_learning_rate
    rates = (args.learning_rate, projector_rate, args.vision_learning_rate, args.pose_learning_rate)
    groups: dict[tuple[int, bool, bool], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            kind = PARTS.index(part_of(name, backbone)), name in decayed, args.muon and _suits_muon(name, parameter)
            groups.setdefault(kind, []).append(parameter)
    return [
        {"params": parameters, "lr": rates[part], "weight_decay": args.weight_decay * decays, "muon": muon}
        for (part, decays, muon), parameters in sorted(groups.items())
    ]


def _suits_muon(name: str, parameter: Tensor) -> bool:
    is_table = any(word in name for word in ("embed_tokens", "position_embedding", "lm_head"))
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= MIN_SIDE and not is_table


class MuonWithAdamW(torch.optim.AdamW):
    """Groups with `"muon": True` take Muon's steps. A small new model learns several times faster than with AdamW."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        for group in groups:
            if group["muon"]:
                weights = [weight for weight in group["params"] if weight.grad is not None]
                self._muon_step(weights, group["lr"], group["weight_decay"])
        self.param_groups = [group for group in groups if not group["muon"]]
        try:
            super().step()
        finally:
            self.param_groups = groups

    def _muon_step(self, weights: list[Any], rate: float, decay: float) -> None:
        """torch's Muon takes only matrices, so it gets views of the weights and of the state that is kept here."""
        matrices = [weight.detach().view(len(weight), -1) for weight in weights]
        muon = torch.optim.Muon([{"params": matrices}], rate, decay, adjust_lr_fn="match_rms_adamw")
        for weight, matrix in zip(weights, matrices, strict=True):
            if not self.state[weight]:  # AdamW expects a step count in every state that it loads
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            matrix.grad = weight.grad.reshape_as(matrix)
            muon.state[matrix]["momentum_buffer"] = self.state[weight]["momentum"].view_as(matrix)
        muon.step()
