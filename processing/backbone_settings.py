"""A processor's settings for a checkpoint that was not saved with one of ours."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoImageProcessor, AutoTokenizer, ProcessorMixin, SiglipImageProcessor
from transformers.utils import cached_file

from ..modeling_cambrian_p.backbones import BACKBONES, RELEASED_FAMILY
from ..modeling_cambrian_p.backbones.siglip_qwen import SiglipQwenLayout
from ..modeling_cambrian_p.checkpoints.configs import hub_kwargs, load_config
from ..modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig

# These were trained without the script that records a frame count.
FRAMES_ON_THE_HUB = {
    f"nyu-visionx/Cambrian-P-7B-{name}": n for name, n in (("Mix-MA", 64), ("32f", 32), ("Mix-3R", 32))
}


def siglip_qwen_settings(config: CambrianPConfig, as_released: bool) -> dict[str, Any]:
    vision = config.vlm_config.vision_config
    size = vision.image_size
    return {
        "image_processor": SiglipImageProcessor(size={"height": size, "width": size}),
        "chat_template": SiglipQwenLayout.chat_template,
        "family": RELEASED_FAMILY,
        "frame_size": size,
        "layout_settings": {
            "token_size": size / config.pooled_side,
            "patches": size // vision.patch_size,
            "canvases_wh": config.vlm_config.image_grid_pinpoints,
            "as_released": as_released,
        },
    }


def backbone_settings(name: str | Path, **kwargs: Any) -> dict[str, Any]:
    config, hub = load_config(name, **kwargs), hub_kwargs(kwargs)
    tokenizer = AutoTokenizer.from_pretrained(name, **hub)
    settings = {"tokenizer": tokenizer, "family": config.family, "camera_tokens": config.has_pose_head}
    settings["max_length"] = config.get_text_config().max_position_embeddings
    if config.family == RELEASED_FAMILY:
        frames = _released_frames(name, config.pooled_side, **hub)
        return settings | siglip_qwen_settings(config, as_released=True) | {"num_frames": frames, "pose_fit": "crop"}

    layout = BACKBONES[config.family].layout
    template = ProcessorMixin.get_processor_dict(name, **hub)[0].get("chat_template") or tokenizer.chat_template
    settings["chat_template"] = template if "video" in str(template) else layout.chat_template
    settings["image_processor"] = AutoImageProcessor.from_pretrained(name, **hub)
    settings |= layout.defaults(config.vlm_config)
    if not settings["chat_template"]:
        raise ValueError(f"{name} has no chat template that takes a video; use its instruction-tuned checkpoint.")
    return settings


def _released_frames(name: str | Path, pooled_side: int, **hub: Any) -> int:
    """What its files record. A folder's name means nothing."""
    file = cached_file(name, "eval_config.json", _raise_exceptions_for_missing_entries=False, **hub)
    recorded = json.loads(Path(file).read_bytes()) if file else {}
    published = None if Path(name).is_dir() else FRAMES_ON_THE_HUB.get(str(name))
    return recorded.get("num_frames") or published or (128 if pooled_side <= 8 else 32)
