"""`train --dry-run`'s estimate of peak memory.

python benchmarks/memory.py check     beside measured runs on this machine
python benchmarks/memory.py recipes   for each built-in recipe, at its model's real shape
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import transformers as tf
from shapes import SHAPES
from timing import DEVICE

from cambrian_p import CambrianPConfig, CambrianPProcessor
from cambrian_p.inference.defaults import SMALL_MODEL
from cambrian_p.inference.sizes import Sizes, empty_model
from cambrian_p.processing.backbone_settings import siglip_qwen_settings
from cambrian_p.recipes.settings import recipe_names
from cambrian_p.recipes.train import load_recipe
from cambrian_p.recipes.training.from_scratch import room_tokenizer
from cambrian_p.recipes.training.memory import LAUNCHERS, BatchSize, Setup, peak_bytes
from cambrian_p.recipes.training.models import load_processor, training_config

QUESTION_TOKENS, ANSWER_TOKENS = 100, 20
CPU_RUNS = {
    "SmolVLM2-256M, LoRA": {"use_peft": True, "num_frames": 8, "activation_checkpointing": False},
    "SmolVLM2-256M, in full": {"num_frames": 4},
}
GPU_RUNS = {
    "W, in full, 64 frames": {"model_name_or_path": "W", "num_frames": 64},
    "The same without checkpointing": {"model_name_or_path": "W", "num_frames": 64, "activation_checkpointing": False},
    "7B, LoRA, 128 frames": {"model_name_or_path": "7B", "num_frames": 128, "use_peft": True},
    "7B, QLoRA, 32 frames": {"model_name_or_path": "7B", "num_frames": 32, "load_in_4bit": True},
}
MEASURE = """
import resource, sys, psutil, torch
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.recipes.train import train
train(sys.argv[1], [], dry_run=True)
Room("train", 0).read([0], lambda index, frame: frame)
before = psutil.Process().memory_info().rss
train(sys.argv[1], [])
growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
print(torch.cuda.max_memory_allocated() if torch.cuda.is_available() else growth)
"""


def check() -> None:
    """Measured is the peak of a GPU's tensors; on a CPU, the growth of a process that returns freed memory at once."""
    runs, where = (GPU_RUNS, "one GPU") if DEVICE == "cuda" else (CPU_RUNS, "this CPU")
    for name, changes in runs.items():
        with tempfile.TemporaryDirectory() as folder:
            values = {"model_name_or_path": SMALL_MODEL, "datasets": [{"rooms": {"count": 4, "seconds": 5}}]} | changes
            values |= {"max_steps": 2, "gradient_accumulation_steps": 2, "interleave_ratio": 0, "feature_cache_gb": 0}
            values |= {"output_dir": f"{folder}/run", "save_strategy": "no"}
            if shape := SHAPES.get(values["model_name_or_path"]):
                values["model_name_or_path"] = str(shape.folder())
            Path(recipe := f"{folder}/recipe.yaml").write_text(json.dumps(values))
            environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
            output = subprocess.check_output([sys.executable, "-c", MEASURE, recipe], env=environment, text=True)
        estimated = float(next(line for line in output.splitlines() if where in line).split()[0])
        print(f"| {name} | {where} | {estimated:.1f} GB | {int(output.split()[-1]) / 1e9:.1f} GB |", flush=True)


def published_shape(name: str) -> tuple[CambrianPConfig, CambrianPProcessor]:
    """Written out, so that no download is needed. A stand-in tokenizer lays out the frames."""
    seven_b = vars(SHAPES["7B"].text) | {"num_key_value_heads": 4, "vocab_size": 152064}
    shared = {"tokenizer": room_tokenizer(), "max_length": 32768}
    if "Cambrian" in name:
        vision = vars(SHAPES["7B"].vision) | {"image_size": 384, "patch_size": 14, "vision_use_head": False}
        vision |= {"model_type": "siglip_vision_model"}
        backbone = tf.LlavaOnevisionConfig(text_config=seven_b | {"model_type": "qwen2"}, vision_config=vision)
        backbone.tie_word_embeddings = False
        config = CambrianPConfig(vlm_config=backbone)
        return config, CambrianPProcessor(**shared, **siglip_qwen_settings(config, as_released=True))
    if "Qwen2.5" in name:
        vision = {"hidden_size": 1280, "intermediate_size": 3420, "depth": 32, "out_hidden_size": 3584}
        backbone = tf.Qwen2_5_VLConfig(text_config=seven_b, vision_config=vision)
    else:
        text = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "num_key_value_heads": 8}
        backbone = tf.Qwen3VLConfig(text_config=text, vision_config={"out_hidden_size": 4096})
    token_size = 2 * backbone.vision_config.patch_size
    layout = {
        "family": backbone.model_type,
        "frame_size": 14 * token_size,
        "layout_settings": {"token_size": token_size},
    }
    return CambrianPConfig(vlm_config=backbone), CambrianPProcessor(tf.Qwen2VLImageProcessor(), **shared, **layout)


def recipes() -> None:
    print("| Recipe | Weights | One GPU |", " | ".join(LAUNCHERS), "|")
    for name in recipe_names():
        for overrides in ([], ["--load_in_4bit"]) if "lora" in name else ([],):
            args, _ = load_recipe(name, overrides)
            if not any(word in str(args.model_name_or_path) for word in ("Cambrian", "Qwen2.5-VL", "Qwen3-VL")):
                try:
                    config, processor = training_config(args), load_processor(args.model_name_or_path, args)
                except OSError as error:
                    print(f"| {name} | {error} |")
                    continue
            else:
                config, processor = published_shape(args.model_name_or_path)
                config.update({"has_pose_head": args.use_poses} | args.model_settings)
                if "pooled_side" in args.model_settings:
                    processor.layout_settings["token_size"] = processor.frame_size / config.pooled_side
            args.examples(processor)
            model, sizes, rows = empty_model(config), Sizes.of(config, processor), args.per_device_train_batch_size
            frames = max(processor.num_frames, args.pose_num_frames or 0)
            tokens = frames * sizes.tokens_a_frame + QUESTION_TOKENS
            batch = BatchSize(rows * tokens, rows * ANSWER_TOKENS, rows * frames * sizes.patches_a_frame)
            setups = [Setup(), *(replace(Setup(), launcher=launcher, num_devices=8) for launcher in LAUNCHERS)]
            cells = [f"{peak_bytes(model, sizes, args, batch, setup) / 1e9:.1f}" for setup in setups]
            print(f"| {' '.join([name, *overrides])} | {model.num_parameters() / 1e9:.2f}B |", " | ".join(cells), "|")


if __name__ == "__main__":
    {"check": check, "recipes": recipes}[sys.argv[1]]()
