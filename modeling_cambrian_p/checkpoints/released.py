"""The authors' checkpoint format, read as it is: their settings and tensor names in terms of ours."""

import json
import re
from pathlib import Path
from typing import Any

from safetensors import safe_open
from transformers import PreTrainedConfig
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

RELEASED_TYPES = ("llava_qwen", "cambrian_qwen")
IMAGE_SIZE, PATCH_SIZE = 384, 14
CANVASES_WH = [[IMAGE_SIZE * x, IMAGE_SIZE * y] for x in range(1, 7) for y in range(1, 7)]

_HEAD = r"^model\.rec_head\.camera_head\."
KEY_MAPPING = {
    r"^model\.embed_tokens\.": "model.language_model.embed_tokens.",
    r"^model\.layers\.": "model.language_model.layers.",
    r"^model\.norm\.": "model.language_model.norm.",
    r"^model\.vision_tower\.vision_tower\.vision_model\.": "model.vision_tower.",
    r"^model\.vision_tower_aux_list\.0\.vision_tower\.vision_model\.": "model.vision_tower.",
    r"^model\.mm_projector\.0\.": "model.multi_modal_projector.linear_1.",
    r"^model\.mm_projector\.2\.": "model.multi_modal_projector.linear_2.",
    r"^model\.rec_head\.camera_tokens": "camera_tokens.weight",
    r"^model\.rec_head\.projector_list\.0\.0\.": "pose_head.projector.",
    _HEAD + r"token_norm\.": "pose_head.input_norm.",
    _HEAD + r"trunk_norm\.": "pose_head.output_norm.",
    _HEAD + "empty_pose_tokens": "pose_head.initial_pose",
    _HEAD + r"embed_pose\.": "pose_head.pose_embedding.",
    _HEAD + r"poseLN_modulation\.1\.": "pose_head.modulation.",
    _HEAD + r"pose_branch\.": "pose_head.output.",
    _HEAD + r"trunk\.": "pose_head.blocks.",
    r"\.attn\.qkv\.": ".qkv.",
    r"\.attn\.proj\.": ".out_proj.",
    **{rf"\.ls1\.{name}": ".attention_scale" for name in ("gamma", "weight")},
    **{rf"\.ls2\.{name}": ".mlp_scale" for name in ("gamma", "weight")},
}
UNUSED_TENSORS = r"^model\.nfp_head\."  # Cambrian-S's -LFP variants

# Each setting's one implemented value, and what the authors' code takes if it is absent.
_BACKBONE_SETTINGS = {
    "mm_projector_type": ("mlp2x_gelu", "linear"),
    "mm_resampler_type": (None, None),
    "mm_use_im_start_end": (False, False),
    "use_sliding_window": (False, False),
}
_LAYOUT_SETTINGS = {
    "mm_spatial_pool_mode": ("bilinear", None),
    "mm_newline_position": ("grid", "one_token"),
    "mm_patch_merge_type": ("spatial_unpad", "flat"),
    "image_aspect_ratio": ("anyres_max_9", "square"),
    **dict.fromkeys(("unpad_image", "add_faster_video", "use_pos_skipping"), (False, False)),
}
_HEAD_SETTINGS = {
    "enable_camera": (True, None),
    "rec_projector_type": ("mlp1x_gelu", None),
    "token_num": (2, None),
    "camera_tokens_mode": ("camera_tokens", None),
    "camera_tokens_place": ("append_to_frame", "prepend_to_frame"),
    **dict.fromkeys(("enable_depth", "enable_point"), (False, False)),
}
OVERRIDABLE = (
    *("load_rec_model", *_BACKBONE_SETTINGS, *_LAYOUT_SETTINGS, *_HEAD_SETTINGS),
    *("mm_img_tok_num", "miv_token_len", "rec_embed_dim", "rec_camera_trunk_depth", "rec_camera_causal_attn"),
)
_TEXT_KEYS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "hidden_act", "max_position_embeddings", "rms_norm_eps", "rope_theta"),
    *("attention_dropout", "initializer_range", "bos_token_id", "eos_token_id"),
)


def released_settings(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those arguments of a `from_pretrained` that override keys of the authors' `config.json`, as their loader does."""
    return {key: value for key, value in kwargs.items() if key in OVERRIDABLE}


def how_to_override(key: str, value: object) -> str:
    typed = value if isinstance(value, str) else json.dumps(value)
    return f"pass {key}={value!r} to from_pretrained, or --set {key}={typed}"


def convert_config(stored: dict[str, Any], name: str | Path) -> dict[str, Any]:
    """Our settings from their `config.json`, joined with what `measure` found. Unmeasured sizes are the 7B's."""
    is_base = stored["model_type"] == "cambrian_qwen"
    has_head = not is_base and bool(stored.get("load_rec_model"))
    implemented = _BACKBONE_SETTINGS | ({} if is_base else _LAYOUT_SETTINGS) | (_HEAD_SETTINGS if has_head else {})
    for key, (supported, default) in implemented.items():
        if (value := stored.get(key, default)) != supported:
            raise ValueError(
                f"{name}: config.json has {key}={value!r}; only {supported!r} is implemented. If the model was trained "
                f"that way, {how_to_override(key, supported)}."
            )
    tokens_key = "miv_token_len" if is_base else "mm_img_tok_num"
    for key in (tokens_key, "mm_hidden_size", *(["rec_embed_dim"] if has_head else [])):
        if key not in stored:
            raise ValueError(f"{name}: config.json lacks {key}; download the checkpoint again.")
    pooled_side = round(stored[tokens_key] ** 0.5)
    if pooled_side**2 != stored[tokens_key]:
        raise ValueError(f"{name}: config.json has {tokens_key}={stored[tokens_key]}; only squares are implemented.")

    vision_config = {
        "model_type": "siglip_vision_model",
        "hidden_size": stored["mm_hidden_size"],
        "intermediate_size": stored.get("tower_mlp_size", 4304),
        "num_hidden_layers": stored.get("tower_depth", 26),
        "num_attention_heads": 16,
        "image_size": IMAGE_SIZE,
        "patch_size": PATCH_SIZE,
        "vision_use_head": False,
    }
    config = {
        "model_type": "cambrian_p",
        "dtype": stored.get("torch_dtype") or stored.get("dtype"),
        "vlm_config": {
            "model_type": "llava_onevision",
            "text_config": {"model_type": "qwen2"} | {key: stored[key] for key in _TEXT_KEYS if key in stored},
            "vision_config": vision_config,
            "image_grid_pinpoints": CANVASES_WH if is_base else stored.get("image_grid_pinpoints", CANVASES_WH),
            "tie_word_embeddings": stored.get("tie_word_embeddings", False),
        },
        "pooled_side": pooled_side,
        "num_text_tokens": stored.get("num_text_tokens"),
        "has_pose_head": has_head,
    }
    if has_head:
        config |= {
            "pose_head_trained": True,
            "trained_frames": 128,  # what the authors' pose evaluation gives every variant in one pass
            "pose_hidden_size": stored["rec_embed_dim"],
            "pose_num_layers": stored.get("rec_camera_trunk_depth", 4),
            "pose_causal": stored.get("rec_camera_causal_attn", False),
            "pose_loss": _convert_loss(stored),
        }
    return config


def _convert_loss(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        "weight": stored.get("rec_loss_weight", 0.2) * stored.get("rec_camera_loss_weight", 5.0),
        "translation_weight": stored.get("rec_camera_loss_weight_trans", 1.0),
        "rotation_weight": stored.get("rec_camera_loss_weight_rot", 1.0),
        "fov_weight": stored.get("rec_camera_loss_weight_focal", 0.5),
        "average_components": True,
        "pass_decay": 0.6,
        "error_cap": 100.0,
        "divide_by_mean_step": False,
        "align_scale": False,
    }


def measure(name: str | Path, **hub_kwargs: Any) -> dict[str, int]:
    """Sizes that their config omits or may misstate, from the tensor files' headers and the tokenizer."""
    optional = hub_kwargs | {"_raise_exceptions_for_missing_entries": False}
    index = cached_file(name, SAFE_WEIGHTS_INDEX_NAME, **optional)
    files = set(json.loads(Path(index).read_bytes())["weight_map"].values()) if index else {SAFE_WEIGHTS_NAME}
    sizes: dict[str, int] = {}
    for file in sorted(files):
        with safe_open(cached_file(name, file, **hub_kwargs), "pt") as tensors:
            for key in tensors.keys():  # noqa: SIM118
                if layer := re.search(r"vision_model\.encoder\.layers\.(\d+)\.mlp\.fc1\.weight", key):
                    sizes["tower_depth"] = max(sizes.get("tower_depth", 0), int(layer[1]) + 1)
                    sizes["tower_mlp_size"] = tensors.get_slice(key).get_shape()[0]
                elif key == "model.embed_tokens.weight":
                    sizes["vocab_size"] = tensors.get_slice(key).get_shape()[0]
    if tokenizer_file := cached_file(name, "tokenizer_config.json", **optional):
        added = json.loads(Path(tokenizer_file).read_bytes()).get("added_tokens_decoder")
        sizes |= {"num_text_tokens": max(map(int, added)) + 1} if added else {}
    return sizes


def apply_measures(config: PreTrainedConfig, sizes: dict[str, int]) -> None:
    """Correct a configuration that was made before the tensor files were at hand."""
    vision, text = config.vlm_config.vision_config, config.vlm_config.text_config
    vision.num_hidden_layers = sizes.get("tower_depth", vision.num_hidden_layers)
    vision.intermediate_size = sizes.get("tower_mlp_size", vision.intermediate_size)
    text.vocab_size = sizes.get("vocab_size", text.vocab_size)
    config.num_text_tokens = sizes.get("num_text_tokens", config.num_text_tokens)


def measure_local(name: str | Path) -> dict[str, int]:
    """`measure` where it costs no download. Loading the model measures the rest."""
    return measure(name) if name and any(Path(name).glob("model*.safetensors")) else {}
