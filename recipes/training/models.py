"""The model and processor that a recipe starts from."""

from pathlib import Path
from typing import Any

import torch
from transformers import set_seed
from transformers.integrations import is_deepspeed_zero3_enabled

from ...inference.defaults import resolve
from ...inference.loading import bitsandbytes_config
from ...modeling_cambrian_p.attention import BLOCKS
from ...modeling_cambrian_p.backbones import RELEASED_FAMILY
from ...modeling_cambrian_p.checkpoints.adapters import has_unmerged_adapter
from ...modeling_cambrian_p.checkpoints.configs import fetching, load_config
from ...modeling_cambrian_p.checkpoints.released import OVERRIDABLE, released_settings
from ...modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig
from ...modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration
from ...processing.processing_cambrian_p import CambrianPProcessor
from ..settings import build
from .arguments import CambrianPTrainingConfig
from .from_scratch import ScratchSettings, scratch_config, scratch_model, scratch_processor


def _named(name: str | Path | None) -> str:
    if not name:
        raise ValueError("The recipe names no model; add model_name_or_path.")
    return resolve(name)


def _hub(args: CambrianPTrainingConfig) -> dict[str, Any]:
    if unknown := args.model_settings.keys() - {*CambrianPConfig.__annotations__, *OVERRIDABLE}:
        raise ValueError(f"model_settings has {', '.join(unknown)}, which CambrianPConfig does not; remove it.")
    return ({"revision": args.model_revision} if args.model_revision else {}) | released_settings(args.model_settings)


def load_processor(name: str | Path | None, args: CambrianPTrainingConfig) -> CambrianPProcessor:
    if args.from_scratch is not None:
        return scratch_processor(build(ScratchSettings, args.from_scratch, "from_scratch"))
    name = _named(name)
    with fetching(name):
        processor = CambrianPProcessor.from_backbone(name, **_hub(args))
    if "pooled_side" in args.model_settings:
        if processor.family != RELEASED_FAMILY:
            raise ValueError("Only Cambrian-P and -S take model_settings.pooled_side; remove it.")
        processor.layout_settings["token_size"] = processor.frame_size / args.model_settings["pooled_side"]
    if args.frame_size not in (None, processor.frame_size) and processor.layout.has_fixed_size:
        fix = "set model_settings.pooled_side" if processor.family == RELEASED_FAMILY else "remove frame_size"
        raise ValueError(f"This backbone's frame_size is fixed at {processor.frame_size}; {fix}.")
    return processor


def _settings(args: CambrianPTrainingConfig, has_pose_head: bool) -> dict[str, Any]:
    """The fields of `CambrianPConfig` that the recipe sets."""
    own = {key: value for key, value in args.model_settings.items() if key not in OVERRIDABLE}
    weights = {"has_depth_head": args.depth_loss_weight, "has_motion_probe": args.motion_loss_weight}
    return {"has_pose_head": args.use_poses or has_pose_head} | own | {key: True for key in weights if weights[key]}


def training_config(args: CambrianPTrainingConfig) -> CambrianPConfig:
    """The configuration of the model that `load_for_training` would give."""
    if args.from_scratch is not None:
        return scratch_config(build(ScratchSettings, args.from_scratch, "from_scratch"), **_settings(args, False))
    name = _named(args.model_name_or_path)
    with fetching(name):
        config = load_config(name, **_hub(args))
    config.update(_settings(args, config.has_pose_head))
    return config


def load_for_training(name: str | Path | None, args: CambrianPTrainingConfig) -> CambrianPForConditionalGeneration:
    """Float32 for full fine-tuning. Under LoRA the frozen weights take the precision that the arithmetic uses."""
    set_seed(args.seed)  # for the new weights
    attention = args.attn_implementation or BLOCKS
    if args.from_scratch is not None:
        settings = {"attn_implementation": attention} | _settings(args, has_pose_head=False)
        return scratch_model(build(ScratchSettings, args.from_scratch, "from_scratch"), **settings)
    name = _named(name)
    compute_dtype = torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else torch.float32
    options = _hub(args) | {"dtype": args.dtype or (compute_dtype if args.use_peft else torch.float32)}
    options["attn_implementation"] = attention
    if args.load_in_4bit:
        options["device_map"] = {"": args.device}
        options["quantization_config"] = bitsandbytes_config("4bit", compute_dtype)
    with fetching(name):
        stored = load_config(name, **_hub(args))
        if stored.family == "qwen3_vl_moe" and is_deepspeed_zero3_enabled():  # its loader does not transpose them
            raise ValueError(f"ZeRO-3 cannot load the experts of {name}; use the launcher file fsdp2.")
        settings = _settings(args, stored.has_pose_head)
        model = CambrianPForConditionalGeneration.from_backbone(name, **options, **settings)
    if has_unmerged_adapter(model):
        raise ValueError(f"{name} is an adapter, which load_in_4bit cannot train further; export it, and use that.")
    if args.use_peft:
        model.config.dtype = stored.dtype  # the adapter is saved with this, and later merged into the stored weights
    return model
