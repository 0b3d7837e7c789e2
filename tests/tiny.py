"""Tiny random models of each backbone family, and small inputs for them."""

from pathlib import Path

import numpy as np
import torch
import transformers as tf

from cambrian_p import CambrianPForConditionalGeneration, CambrianPProcessor

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = FIXTURES / "released"
VIDEO = RELEASED / "inputs" / "video.mp4"
SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
STOCK_FAMILIES = ("smolvlm", "qwen2_5_vl", "qwen3_vl")
FAMILIES = ("siglip_qwen", *STOCK_FAMILIES)


def save_stock(family, folder):
    torch.manual_seed(0)
    tokenizer = tf.Qwen2Tokenizer.from_pretrained(RELEASED / "checkpoints" / "p-64-bidirectional")
    text = {
        **{"vocab_size": 448, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2},
        **{"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 4096},
        **{"bos_token_id": 386, "eos_token_id": 388, "initializer_range": 0.2},
    }
    if family == "smolvlm":
        rows = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
        tokenizer.add_tokens(
            ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *rows], special_tokens=True
        )
        tokenizer.eos_token = "<end_of_utterance>"
        vision = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
        config = tf.SmolVLMConfig(
            text_config=text | {"model_type": "llama", "eos_token_id": tokenizer.eos_token_id},
            vision_config=vision | {"image_size": 64, "patch_size": 8, "initializer_range": 0.2},
            image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        )
        images = tf.SmolVLMImageProcessor(size={"longest_edge": 128}, max_image_size={"longest_edge": 64})
    else:
        ids = {"image_token_id": 398, "video_token_id": 399, "vision_start_token_id": 395, "vision_end_token_id": 396}
        text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
        vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 32}
        vision |= {"patch_size": 4, "initializer_range": 0.2}
        if family == "qwen2_5_vl":
            vision |= {"window_size": 16, "fullatt_block_indexes": [1]}
            config = tf.Qwen2_5_VLConfig(text_config=text, vision_config=vision, tie_word_embeddings=True, **ids)
        else:
            vision |= {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16}
            config = tf.Qwen3VLConfig(text_config=text | {"head_dim": 16}, vision_config=vision, **ids)
        images = tf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 64, "longest_edge": 2048})
    for part in (tf.AutoModelForImageTextToText.from_config(config), tokenizer, images):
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
    if processor.family.startswith("qwen"):
        processor.frame_size = 32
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
