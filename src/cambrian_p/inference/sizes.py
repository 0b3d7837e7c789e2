"""How large a model and its inputs are, from its settings alone. Estimates of memory start here."""

import copy
from dataclasses import dataclass

import torch
from torch import nn

from ..modeling_cambrian_p.backbones.base import side_of
from ..modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig
from ..modeling_cambrian_p.modeling_cambrian_p import POSE_MODULES, CambrianPForConditionalGeneration
from ..modeling_cambrian_p.tokens import Slots
from ..processing.processing_cambrian_p import CambrianPProcessor

QUANTIZED_BYTES = {"int8": 1.0, "4bit": 0.5625}  # a weight; NF4 has a float32 scale for every 64


@dataclass(frozen=True)
class Transformer:
    """`kv_width` is that of the keys of all heads together. A gated MLP has three matrices, and a plain one two."""

    width: int
    mlp_width: int
    kv_width: int
    num_layers: int
    is_gated: bool


@dataclass(frozen=True)
class Sizes:
    language: Transformer
    tower: Transformer
    tokens_a_frame: int
    patches_a_frame: int
    values_a_patch: int

    @classmethod
    def of(cls, config: CambrianPConfig, processor: CambrianPProcessor) -> "Sizes":
        text, vision = config.get_text_config().to_dict(), config.vlm_config.vision_config.to_dict()
        head_width = text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"]
        # Of a mixture of experts, only those that a token goes to hold activations.
        experts_width = (text.get("moe_intermediate_size") or 0) * (text.get("num_experts_per_tok") or 0)
        mlp_width, kv_width = experts_width or text["intermediate_size"], head_width * text["num_key_value_heads"]
        language = Transformer(text["hidden_size"], mlp_width, kv_width, text["num_hidden_layers"], True)
        depth = vision.get("depth") or vision.get("num_hidden_layers", 0)
        width, is_gated = vision.get("hidden_size") or vision["mm_embed_dim"], vision.get("hidden_act") == "silu"
        tower = Transformer(width, vision.get("intermediate_size", width), width, depth, is_gated)

        layout = processor.layout
        pieces = layout.frame(10, 10.0, *layout.grid((1, 1), "crop"))
        slots = sum(piece.length for piece in pieces if isinstance(piece, Slots))
        words = "".join(piece for piece in pieces if isinstance(piece, str))
        tokens = slots + len(processor.tokenizer.encode(words, add_special_tokens=False)) + 1  # and a camera token
        patch_size = side_of(vision["patch_size"])
        values = 3 * patch_size**2 * vision.get("temporal_patch_size", 1)
        return cls(language, tower, tokens, (processor.frame_size // patch_size) ** 2, values)


def empty_model(config: CambrianPConfig) -> CambrianPForConditionalGeneration:
    """With every tensor's shape, and no memory behind it."""
    config = copy.deepcopy(config)
    config._attn_implementation = "eager"  # any other may need a library or a GPU
    with torch.device("meta"):
        return CambrianPForConditionalGeneration(config)


def count_quantizable(model: nn.Module) -> int:
    """The weights that bitsandbytes replaces."""
    layers = (module for name, module in model.named_modules() if not name.startswith(("lm_head", *POSE_MODULES)))
    return sum(layer.weight.numel() for layer in layers if isinstance(layer, nn.Linear))
