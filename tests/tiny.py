"""Tiny random models of each backbone family, and small inputs for them."""

from pathlib import Path

import numpy as np
import torch
import transformers as tf

import tiny_stock
from cambrian_p import CambrianPForConditionalGeneration, CambrianPProcessor

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = FIXTURES / "released"
VIDEO = RELEASED / "inputs" / "video.mp4"
SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
# Without --slow, the others run only in the tests that are marked `every_family`.
USUAL_FAMILIES = ("siglip_qwen", "smolvlm", "qwen3_vl", "qwen3_5")
STOCK_FAMILIES = tuple(tiny_stock.BUILDERS)
FAMILIES = ("siglip_qwen", *STOCK_FAMILIES)


def save_stock(family, folder):
    torch.manual_seed(0)
    tokenizer = tf.Qwen2Tokenizer.from_pretrained(RELEASED / "checkpoints" / "p-64-bidirectional")
    config, *parts = tiny_stock.BUILDERS[family](tokenizer)
    model = tf.AutoModelForImageTextToText.from_config(config)
    for name, parameter in model.named_parameters():
        if "gemma" in family and name.endswith("q_norm.weight"):  # its attention has no other scaling
            parameter.data /= 4
    for part in (model, *parts):
        part.save_pretrained(folder)
    return folder


def save_with_head(backbone, folder, **settings):
    torch.manual_seed(0)
    model = CambrianPForConditionalGeneration.from_backbone(backbone, **settings)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.startswith(("pose_head", "camera_tokens")) and "output.fc2" not in name:
                parameter += 0.1 * torch.randn_like(parameter)
    model.config.pose_head_trained = True
    model.save_pretrained(folder)
    processor = CambrianPProcessor.from_backbone(backbone, num_frames=4)
    if processor.layout.keeps_aspect:
        processor.frame_size = 4 * processor.layout.token_size
    processor.save_pretrained(folder)
    return folder


def frames(count, seed=0, size_hw=(48, 64)):
    return np.random.default_rng(seed).integers(0, 256, (count, *size_hw, 3), dtype=np.uint8)


def user(*items):
    """A one-turn conversation: strings are text, other things are videos, dictionaries are themselves."""
    content = [
        item if isinstance(item, dict) else {"type": "text", "text": item} if isinstance(item, str) else video(item)
        for item in items
    ]
    return [{"role": "user", "content": content}]


def video(source, **options):
    return {"type": "video", "video": source, **options}


def image(source):
    return {"type": "image", "image": source}


def tokenise(processor, conversation, **options):
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"} | options
    return processor.apply_chat_template(conversation, **options)


def as_stock(inputs):
    """Stock Gemma takes each patch's position as a pair."""
    if "image_position_ids" not in inputs:
        return inputs
    return {**inputs, "image_position_ids": inputs["image_position_ids"].reshape(len(inputs["pixel_values"]), -1, 2)}
