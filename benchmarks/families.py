"""The Qwen-VL families beside stock transformers: the smallest models' widths, four layers, random bfloat16 weights."""

import tempfile
from functools import partial

import transformers as tf
from timing import race, report, sample_video

from cambrian_p import CambrianP, read_video
from cambrian_p.recipes.training.from_scratch import room_tokenizer

QUESTIONS = [f"How far is the {number}th thing from the door?" for number in range(4, 8)]
TOKENS = {"max_new_tokens": 8, "min_new_tokens": 8}
frames = read_video(sample_video((480, 640), 20), num_frames=8).frames
tokenizer = room_tokenizer()
tokenizer.add_tokens(["<|vision_start|>", "<|vision_end|>", "<|video_pad|>"], special_tokens=True)
names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
ids = {f"{key}_token_id": tokenizer.convert_tokens_to_ids(f"<|{name}|>") for key, name in names.items()}
text = {"hidden_size": 2048, "num_hidden_layers": 4, "num_attention_heads": 16, "vocab_size": 151936}
text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
vision = {"depth": 4, "out_hidden_size": 2048}
CONFIGS = {
    "Qwen2.5-VL": tf.Qwen2_5_VLConfig(
        text_config=text | {"intermediate_size": 11008, "num_key_value_heads": 2},
        vision_config=vision | {"hidden_size": 1280, "intermediate_size": 3420, "fullatt_block_indexes": [3]},
        **ids,
    ),
    "Qwen3-VL": tf.Qwen3VLConfig(
        text_config=text | {"intermediate_size": 6144, "num_key_value_heads": 8},
        vision_config=vision | {"hidden_size": 1024, "intermediate_size": 4096, "deepstack_visual_indexes": [1]},
        **ids,
    ),
}


def stock_ask(stock, processor, questions: list[str]) -> None:
    """On our processor's inputs, so that both sides see the same tokens."""
    for question in questions:
        inputs = processor(text=question, videos=frames)
        stock.generate(**inputs, **TOKENS, do_sample=False, eos_token_id=tokenizer.eos_token_id)


for family, config in CONFIGS.items():
    with tempfile.TemporaryDirectory() as folder:
        stock = tf.AutoModelForImageTextToText.from_config(config, dtype="bfloat16").eval()
        for part in (stock, tokenizer, tf.Qwen2VLImageProcessor(patch_size=config.vision_config.patch_size)):
            part.save_pretrained(folder)
        ours = CambrianP.from_pretrained(folder, device="cpu")
        for questions, rounds in ((QUESTIONS[:1], 3), (QUESTIONS, 1)):
            jobs = partial(ours.ask, frames, questions, **TOKENS), partial(stock_ask, stock, ours.processor, questions)
            mine, theirs = race(*jobs, rounds=rounds)
            report(f"{family}: `ask`, 8 frames, {len(questions)} x 8 tokens", mine, "transformers", theirs)
