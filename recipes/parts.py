"""The model's parts, which have their own learning rates and can be frozen or adapted one by one."""

import re
from typing import Any

from peft import LoraConfig
from torch import nn

from ..modeling_cambrian_p.modeling_cambrian_p import POSE_MODULES

FREEZABLE = ("language", "projector", "vision")
PARTS = (*FREEZABLE, "pose")


def part_of(name: str, backbone: Any) -> str:
    """Of a parameter or module, by its name in the model or in any wrapper of it."""

    def within(*modules: str) -> bool:
        return any(f".{module}." in f".{name}." for module in modules)

    if within(*POSE_MODULES):
        return "pose"
    if within(*backbone.unused):
        return "unused"
    return "projector" if within(*backbone.projector) else "vision" if within(backbone.vision) else "language"


def freeze(model: Any, parts: list[str]) -> None:
    for name, parameter in model.named_parameters():
        if part_of(name, model.backbone) in (*parts, "unused"):
            parameter.requires_grad_(False)


def adapted_layers(model: Any, args: Any) -> dict[str, nn.Linear]:
    """The linear layers of every part that is not frozen."""
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
        and part_of(name, model.backbone) not in (*args.freeze, "pose")
        and name != "lm_head"
        and (not args.lora_target_modules or name.rpartition(".")[2] in args.lora_target_modules)
    }


def lora_config(model: Any, args: Any) -> LoraConfig:
    names = adapted_layers(model, args)
    if not names:
        raise ValueError("use_peft finds no layer to adapt; take a part off `freeze`, or correct lora_target_modules.")
    patterns = sorted({re.sub(r"\\\.\d+(?=\\\.)", r"\\.\\d+", re.escape(name)) for name in names})
    return LoraConfig(
        r=args.lora_r, lora_alpha=args.lora_alpha, lora_dropout=args.lora_dropout, target_modules="|".join(patterns)
    )
