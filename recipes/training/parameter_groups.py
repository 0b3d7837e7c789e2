"""The model's parts, which have their own learning rates and can be frozen or adapted one by one."""

import re

from peft import LoraConfig
from torch import nn

from ...modeling_cambrian_p.backbones.base import Backbone
from ...modeling_cambrian_p.modeling_cambrian_p import POSE_MODULES, CambrianPForConditionalGeneration
from .arguments import FREEZABLE, CambrianPTrainingConfig

PARTS = (*FREEZABLE, "pose")


def part_of(name: str, backbone: Backbone) -> str:
    """The part that a parameter or a module belongs to, from its name in the model or in any wrapper of it."""

    def within(*modules: str) -> bool:
        return any(f".{module}." in f".{name}." for module in modules)

    if within(*POSE_MODULES):
        return "pose"
    if within(*backbone.unused):
        return "unused"
    if within(*backbone.projector):
        return "projector"
    return "vision" if within(backbone.vision) else "language"


def freeze(model: CambrianPForConditionalGeneration, parts: list[str]) -> None:
    for name, parameter in model.named_parameters():
        if part_of(name, model.backbone) in (*parts, "unused"):
            parameter.requires_grad_(False)


def adapted_layers(model: CambrianPForConditionalGeneration, args: CambrianPTrainingConfig) -> dict[str, nn.Linear]:
    """The linear layers of every part that is not frozen."""
    skipped, wanted = (*(args.freeze or ()), "pose", "unused"), args.lora_target_modules
    layers = {name: one for name, one in model.named_modules() if isinstance(one, nn.Linear) and name != "lm_head"}
    layers = {name: one for name, one in layers.items() if part_of(name, model.backbone) not in skipped}
    return {name: one for name, one in layers.items() if not wanted or name.rpartition(".")[2] in wanted}


def lora_config(model: CambrianPForConditionalGeneration, args: CambrianPTrainingConfig) -> LoraConfig:
    names = adapted_layers(model, args)
    if not names:
        raise ValueError("use_peft finds no layer to adapt; take a part off `freeze`, or correct lora_target_modules.")
    # One pattern for all layers of a kind keeps adapter_config.json short.
    patterns = sorted({re.sub(r"\\\.\d+(?=\\\.)", r"\\.\\d+", re.escape(name)) for name in names})
    return LoraConfig(
        r=args.lora_r, lora_alpha=args.lora_alpha, lora_dropout=args.lora_dropout, target_modules="|".join(patterns)
    )
