"""Putting a LoRA adapter onto its loaded base model."""

from pathlib import Path
from typing import Any

from transformers import PreTrainedModel
from transformers.utils import is_peft_available


def apply_adapter(model: PreTrainedModel, name: str | Path, base: str, **hub: Any) -> PreTrainedModel:
    """The adapter is merged, unless the base is quantised: its small changes would round back to the same weights."""
    if is_peft_available():
        from peft import PeftConfig, PeftModel
        from peft.utils import ModulesToSaveWrapper
    else:
        raise ImportError(f"{name} is a LoRA adapter; install peft to load it.")
    if has_unmerged_adapter(model):
        raise ValueError(f"{name} is an adapter on top of another, so it cannot be quantised; export it first.")
    adapted = PeftModel(model, PeftConfig.from_pretrained(name, **hub))
    try:
        loaded = adapted.load_adapter(name, "default", torch_device="cpu", **hub)
    except KeyError as error:  # PEFT looks the head's tensors up by name
        raise ValueError(
            f"{name} lacks tensors that its adapter_config.json lists, such as {error}; copy it again."
        ) from error
    except RuntimeError as error:
        if "size mismatch" not in str(error):
            raise
        raise ValueError(f"{name} has other shapes than {base}; restore the model it was trained on.") from error
    if wrong := [*loaded.missing_keys, *loaded.unexpected_keys]:
        raise ValueError(f"{name} does not fit {base}: {wrong[0]} is missing or unexpected; restore either one.")

    if getattr(model, "is_quantized", False):
        for part, module in list(model.named_modules()):
            if isinstance(module, ModulesToSaveWrapper):
                model.set_submodule(part, module.modules_to_save["default"])
        return model.eval()
    model = adapted.merge_and_unload().eval()
    vars(model).pop("peft_config", None)
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    return model


def has_unmerged_adapter(model: PreTrainedModel) -> bool:
    return any(".lora_" in name for name, _ in model.named_parameters())
