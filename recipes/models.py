"""The model and processor that a recipe starts from."""

from typing import Any

import torch
from transformers import set_seed

from ..defaults import resolve
from ..modeling_cambrian_p.adapters import has_unmerged_adapter
from ..modeling_cambrian_p.attention import BLOCKS
from ..modeling_cambrian_p.checkpoints import fetching, load_config
from ..modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig
from ..modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration
from ..modeling_cambrian_p.released import OVERRIDABLE, released_settings
from ..processing.processing_cambrian_p import CambrianPProcessor
from ..quantizing import bitsandbytes_config
from .scratch import ScratchSettings, scratch_config, scratch_model, scratch_processor
from .settings import build


def _hub(name: Any, args: Any) -> dict[str, Any]:
    if not name:
        raise ValueError("The recipe names no model; add model_name_or_path.")
    if unknown := args.model_settings.keys() - {*CambrianPConfig.__annotations__, *OVERRIDABLE}:
        raise ValueError(f"model_settings has {', '.join(unknown)}, which CambrianPConfig does not; remove it.")
    return ({"revision": args.model_revision} if args.model_revision else {}) | released_settings(args.model_settings)


def load_processor(name: Any, args: Any) -> CambrianPProcessor:
    if args.from_scratch is not None:
        return scratch_processor(build(ScratchSettings, args.from_scratch, "from_scratch"))
    name = resolve(name)
    with fetching(name):
        processor = CambrianPProcessor.from_backbone(name, **_hub(name, args))
    if "pooled_side" in args.model_settings:
        processor.layout_settings["token_size"] = processor.frame_size / args.model_settings["pooled_side"]
    if args.frame_size not in (None, processor.frame_size) and processor.family == "llava_onevision":
        raise ValueError("This backbone's frame_size is fixed; set model_settings.pooled_side for its tokens a frame.")
    return processor


def _settings(args: Any, has_pose_head: bool) -> dict[str, Any]:
    """The fields of `CambrianPConfig` that the recipe sets."""
    own = {key: value for key, value in args.model_settings.items() if key not in OVERRIDABLE}
    weights = {"has_depth_head": args.depth_loss_weight, "has_motion_probe": args.motion_loss_weight}
    return {"has_pose_head": args.use_poses or has_pose_head} | own | {key: True for key in weights if weights[key]}


def training_config(args: Any) -> CambrianPConfig:
    """That of the model which `load_for_training` would give."""
    if args.from_scratch is not None:
        return scratch_config(build(ScratchSettings, args.from_scratch, "from_scratch"), **_settings(args, False))
    name = resolve(args.model_name_or_path)
    with fetching(name):
        config = load_config(name, **_hub(name, args))
    config.update(_settings(args, config.has_pose_head))
    return config


def load_for_training(name: Any, args: Any) -> CambrianPForConditionalGeneration:
    """Float32 for full fine-tuning. Under LoRA the frozen weights take the precision that the arithmetic uses."""
    set_seed(args.seed)  # for the new weights
    attention = args.attn_implementation or BLOCKS
    if args.from_scratch is not None:
        settings = {"attn_implementation": attention} | _settings(args, has_pose_head=False)
        return scratch_model(build(ScratchSettings, args.from_scratch, "from_scratch"), **settings)
    name = resolve(name)
    compute_dtype = torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else torch.float32
    options = _hub(name, args) | {"dtype": args.dtype or (compute_dtype if args.use_peft else torch.float32)}
    options["attn_implementation"] = attention
    if args.load_in_4bit:
        options["device_map"] = {"": args.device}
        options["quantization_config"] = bitsandbytes_config("4bit", compute_dtype)
    with fetching(name):
        stored = load_config(name, **_hub(name, args))
        settings = _settings(args, stored.has_pose_head)
        model = CambrianPForConditionalGeneration.from_backbone(name, **options, **settings)
    if has_unmerged_adapter(model):
        raise ValueError(f"{name} is an adapter, which load_in_4bit cannot train further; export it, and use that.")
    if args.use_peft:
        model.config.dtype = stored.dtype  # the adapter is saved with this, and later merged into the stored weights
    return model
