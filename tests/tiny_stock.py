"""Each stock family at a tiny size: its configuration, and the processor's parts as its checkpoints have them."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path

import transformers as tf

WIDE = {"initializer_range": 0.2}  # so that a wrong position or pixel shows in the logits
TEXT = {"vocab_size": 448, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, **WIDE}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 4096}
TEXT |= {"bos_token_id": 386, "eos_token_id": 388}
VISION = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
QWEN_IDS = {"image_token_id": 398, "video_token_id": 399, "vision_start_token_id": 395, "vision_end_token_id": 396}
QWEN_TEXT = TEXT | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}}
QWEN_VISION = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 32}
QWEN_VISION |= {"patch_size": 4, **WIDE}
INTERNVL_TEMPLATE = """\
{% for turn in messages %}<|im_start|>{{ turn.role + '\\n' }}{% if turn.content is string %}{{ turn.content }}\
{% else %}{% for item in turn.content %}\
{{ {'image': '<IMG_CONTEXT>\\n', 'video': '<video>\\n'}.get(item.type, item.text) }}\
{% endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}{{ '<|im_start|>assistant\\n' * add_generation_prompt }}"""
# As the real one does, it reads only lists of items, and writes a turn's images first, then its videos, then its text.
ONEVISION_TEMPLATE = """\
{% for turn in messages %}<|im_start|>{{ turn.role }} {% for kind in ('image', 'video', 'text') %}\
{% for item in turn.content | selectattr('type', 'equalto', kind) %}\
{{ '\\n' + item.text if kind == 'text' else '<' + kind + '>' }}{% endfor %}{% endfor %}<|im_end|>{% endfor %}\
{{ '<|im_start|>assistant\\n' * add_generation_prompt }}"""


def published_template(name):
    """TRL ships copies of them."""
    return (Path(find_spec("trl").origin).with_name("chat_templates") / f"{name}.jinja").read_text()


def with_tokens(tokenizer, *others, **named):
    tokenizer.add_tokens([*others, *named.values()], special_tokens=True)
    tokenizer._set_model_specific_special_tokens(named)
    tokenizer.init_kwargs |= named
    return tokenizer.convert_tokens_to_ids


def smolvlm(tokenizer):
    rows = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    ids = with_tokens(tokenizer, "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *rows)
    tokenizer.eos_token = "<end_of_utterance>"
    text = TEXT | {"model_type": "llama", "eos_token_id": tokenizer.eos_token_id}
    vision = VISION | WIDE | {"image_size": 64, "patch_size": 8}
    config = tf.SmolVLMConfig(text_config=text, vision_config=vision, image_token_id=ids("<image>"))
    return config, tokenizer, tf.SmolVLMImageProcessor(size={"longest_edge": 128}, max_image_size={"longest_edge": 64})


def qwen(config_class, text, vision, tokenizer, template=None, **more):
    tokenizer.chat_template = published_template(template) if template else tokenizer.chat_template
    config = config_class(text_config=QWEN_TEXT | text, vision_config=QWEN_VISION | vision, **QWEN_IDS, **more)
    return config, tokenizer, tf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 64, "longest_edge": 2048})


def internvl(tokenizer):
    names = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<IMG_CONTEXT>"}
    ids = with_tokens(tokenizer, video_token="<video>", **names)
    vision = VISION | WIDE | {"image_size": [32, 32], "patch_size": [4, 4]}
    config = tf.InternVLConfig(text_config=TEXT | {"model_type": "qwen2"}, vision_config=vision, image_seq_length=16)
    config.image_token_id, size = ids("<IMG_CONTEXT>"), {"height": 32, "width": 32}
    parts = tf.GotOcr2ImageProcessor(size=size, max_patches=4), tokenizer, tf.InternVLVideoProcessor(size=size)
    return config, tf.InternVLProcessor(*parts, image_seq_length=16, chat_template=INTERNVL_TEMPLATE)


def llava_onevision(tokenizer):
    ids = with_tokens(tokenizer, "<image>", "<video>")
    vision = VISION | {"model_type": "siglip_vision_model", "image_size": 40, "patch_size": 8, "vision_use_head": False}
    shared = {"image_grid_pinpoints": [[40 * rows, 40 * columns] for rows in (1, 2) for columns in (1, 2)]}
    config = tf.LlavaOnevisionConfig(text_config=TEXT | {"model_type": "qwen2"}, vision_config=vision, **shared)
    config.image_token_index, config.video_token_index = ids(["<image>", "<video>"])
    pixels = {"size": {"height": 40, "width": 40}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    parts = tf.LlavaOnevisionImageProcessor(**pixels, **shared), tokenizer, tf.LlavaOnevisionVideoProcessor(**pixels)
    return config, tf.LlavaOnevisionProcessor(*parts, 25, "full", ONEVISION_TEMPLATE)


def gemma(prefix, text, vision, tokenizer):
    names = {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
    names |= {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"}
    ids = with_tokens(tokenizer, "<bos>", "<|turn>", "<turn|>", "<|video|>", **names)
    tokenizer.bos_token, tokenizer.eos_token = "<bos>", "<turn|>"
    text = TEXT | text | {"head_dim": 16, "global_head_dim": 16, "sliding_window": 24, "final_logit_softcapping": 3.0}
    text |= {"use_bidirectional_attention": "vision", "eos_token_id": ids("<turn|>"), "pad_token_id": 386}
    text["layer_types"] = ["sliding_attention", "full_attention"] * (text["num_hidden_layers"] // 2)
    tokens = {f"{kind}_token_id": ids(f"<|{kind}|>") for kind in ("image", "video", "audio")}
    sizes = {"patch_size": 2, "pooling_kernel_size": 2}
    config = getattr(tf, f"{prefix}Config")(text_config=text, vision_config=vision | sizes, **tokens)
    images, videos = (
        getattr(tf, f"{prefix}{kind}Processor")(max_soft_tokens=70, **sizes) for kind in ("Image", "Video")
    )
    parts = getattr(tf, f"{prefix}AudioFeatureExtractor")(), images, tokenizer, videos
    return config, getattr(tf, f"{prefix}Processor")(*parts, published_template("gemma4"))


QWEN3_VISION = {"num_position_embeddings": 16}
DEEPSTACK = QWEN3_VISION | {"deepstack_visual_indexes": [0, 1]}
RECURRENT = {"head_dim": 16, "layer_types": ["linear_attention", "full_attention"], "partial_rotary_factor": 1.0}
RECURRENT |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
RECURRENT |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
PER_LAYER = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 448}
BUILDERS = {
    "smolvlm": smolvlm,
    "qwen2_5_vl": partial(
        qwen, tf.Qwen2_5_VLConfig, {}, {"window_size": 16, "fullatt_block_indexes": [1]}, tie_word_embeddings=True
    ),
    "qwen3_vl": partial(qwen, tf.Qwen3VLConfig, {"head_dim": 16}, DEEPSTACK),
    "qwen3_vl_moe": partial(qwen, tf.Qwen3VLMoeConfig, {"head_dim": 16} | EXPERTS, DEEPSTACK, template="qwen3_vl"),
    "qwen3_5": partial(qwen, tf.Qwen3_5Config, RECURRENT, QWEN3_VISION, template="qwen3_5_think"),
    "qwen3_5_moe": partial(
        qwen, tf.Qwen3_5MoeConfig, RECURRENT | EXPERTS | {"shared_expert_intermediate_size": 16}, QWEN3_VISION
    ),
    "internvl": internvl,
    "llava_onevision": llava_onevision,
    "gemma4": partial(
        gemma,
        "Gemma4",
        PER_LAYER | {"num_hidden_layers": 4, "num_kv_shared_layers": 2},
        VISION | WIDE | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 80},
    ),
    "gemma4_unified": partial(
        gemma, "Gemma4Unified", {}, {"mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 80}
    ),
}
