"""A small SigLIP + Qwen2 model made from nothing, for generated rooms. `nano` starts here."""

import math
import re
from dataclasses import dataclass
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from ...modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig
from ...modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration
from ...processing.backbone_settings import siglip_qwen_settings
from ...processing.datasets.questions.camera import MOVES
from ...processing.datasets.rooms.questions import known_questions
from ...processing.processing_cambrian_p import CambrianPProcessor

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|image_pad|>"]
CONTEXT = 8192
# Where the first layers' heads look at first, as (frames, rows, columns) back from a token.
NEIGHBOURS = [(1, 0, 0), (1, 0, 1), (1, 0, -1), (1, 1, 0), (1, 0, 0), (1, -1, 0), (0, 0, 1), (0, 1, 0)]


@dataclass(frozen=True)
class ScratchSettings:
    """A recipe's `from_scratch`."""

    width: int = 128
    layers: int = 5
    heads: int = 4
    vision_layers: int = 1
    patch_size: int = 12
    patches: int = 6  # along a frame's side
    look_at_neighbours: bool = False


def room_tokenizer() -> PreTrainedTokenizerFast:
    """Bytes, plus one token for each phrase of the rooms' questions, which keeps sequences short."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    pad, _, end, _ = SPECIAL_TOKENS
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=pad, eos_token=end)
    tokenizer.add_tokens(SPECIAL_TOKENS, special_tokens=True)
    known = known_questions()
    between_phrases = re.compile(r"\{\}|(?<=video\.\n)|(?=\nOptions)|(?=\nPlease)")
    phrases = {part for template in known["templates"] for part in between_phrases.split(template)}
    phrases |= {*known["names"], *MOVES, "system\nYou are a helpful assistant.", "user\n", "assistant\n"}
    tokenizer.add_tokens(sorted(phrase for phrase in phrases if len(phrase) > 1))
    return tokenizer


def scratch_config(settings: ScratchSettings, **model_settings: Any) -> CambrianPConfig:
    tokenizer, size = room_tokenizer(), settings.patch_size * settings.patches
    shape = {"hidden_size": settings.width, "num_attention_heads": settings.heads}
    text = shape | {"model_type": "qwen2", "vocab_size": len(tokenizer), "max_position_embeddings": CONTEXT}
    text |= {"num_hidden_layers": settings.layers, "num_key_value_heads": settings.heads}
    text |= {"intermediate_size": 3 * settings.width, "initializer_range": 0.5 / math.sqrt(settings.width)}
    text |= {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    vision = shape | {"model_type": "siglip_vision_model", "image_size": size, "patch_size": settings.patch_size}
    vision |= {"num_hidden_layers": settings.vision_layers, "intermediate_size": 2 * settings.width}
    vision["vision_use_head"] = False
    backbone: dict[str, Any] = {"model_type": "llava_onevision", "text_config": text, "vision_config": vision}
    backbone["image_grid_pinpoints"] = [[size, size]]
    return CambrianPConfig(vlm_config=backbone, **{"pooled_side": settings.patches} | model_settings)


def scratch_processor(settings: ScratchSettings) -> CambrianPProcessor:
    layout = siglip_qwen_settings(scratch_config(settings), as_released=False)
    settings_for_rooms = {"tokenizer": room_tokenizer(), "max_length": CONTEXT, "known_questions": known_questions()}
    return CambrianPProcessor(**layout | settings_for_rooms)


def scratch_model(settings: ScratchSettings, **model_settings: Any) -> CambrianPForConditionalGeneration:
    model = CambrianPForConditionalGeneration(scratch_config(settings, **model_settings))
    with torch.no_grad():
        _pass_pictures_through(model)
        if settings.look_at_neighbours:
            _look_at_neighbours(model, settings)
    return model


def _pass_pictures_through(model: CambrianPForConditionalGeneration) -> None:
    """Let each patch's lowest spatial frequencies reach the language model untouched by random layers."""
    embeddings, projector = model.model.vision_tower.embeddings, model.model.multi_modal_projector
    weight = embeddings.patch_embedding.weight
    side, half = weight.shape[-1], len(weight) // 2
    waves = torch.cos(math.pi * torch.arange(side)[:, None] * (torch.arange(side) + 0.5) / side)
    colours = torch.tensor([[1.0, 1, 1], [1, 0, -1], [0.5, -1, 0.5]])
    costs = [(math.hypot(y, x) * (3 if c else 1), c, y, x) for c in range(3) for y in range(side) for x in range(side)]
    for row, (_, colour, y, x) in zip(weight, sorted(costs), strict=False):
        wave = colours[colour, :, None, None] * waves[y, :, None] * waves[x]
        row.copy_(wave / wave.norm() * (1 if y or x else 0.5))
    embeddings.position_embedding.weight.normal_(0, 0.03)
    both_signs = torch.cat([torch.eye(half, 2 * half), -torch.eye(half, 2 * half)])  # GELU(x) - GELU(-x) = x
    projector.linear_1.weight.copy_(both_signs)
    projector.linear_2.weight.copy_(both_signs.T)
    for name, parameter in model.named_parameters():
        if re.search(r"vision_tower.*(out_proj|fc2)|down_proj|motion_probe", name):
            parameter.zero_()


def _look_at_neighbours(model: CambrianPForConditionalGeneration, settings: ScratchSettings) -> None:
    """Start attention off as a convolution over time and space, so that frames are compared from the first step.

    Rotary positions turn a constant query and key into a score that peaks at one distance; the biases set it. Keys
    also start as copies of the queries, so that a token prefers its look-alikes, and values as the coarsest features.
    """
    language, row = model.language_model, settings.patches + 1
    frequencies = language.rotary_emb.inv_freq
    strengths = 4.5 * (frequencies > 0.02) * frequencies**0.15
    offsets = iter(frames * (settings.patches * row + 1) + rows * row + columns for frames, rows, columns in NEIGHBOURS)
    for layer in language.layers:
        attention = layer.self_attn
        attention.k_proj.weight.copy_(attention.q_proj.weight)
        queries, keys = (linear.bias.view(settings.heads, 2, -1) for linear in (attention.q_proj, attention.k_proj))
        values = attention.v_proj.weight.chunk(settings.heads)
        outputs = attention.o_proj.weight.chunk(settings.heads, 1)
        for query, key, value, output, offset in zip(queries, keys, values, outputs, offsets, strict=False):
            value.copy_(torch.eye(*value.shape))
            output.copy_(0.3 * torch.linalg.qr(torch.randn(output.shape))[0])
            key[0] = strengths
            query[0] = strengths * torch.cos(offset * frequencies)
            query[1] = -strengths * torch.sin(offset * frequencies)
