"""The released architecture with random bfloat16 weights, in three sizes."""

from dataclasses import dataclass
from pathlib import Path

import torch
from timing import DEVICE, FOLDER

from cambrian_p import CambrianPConfig, CambrianPForConditionalGeneration, CambrianPProcessor
from cambrian_p.processing.backbone_settings import siglip_qwen_settings
from cambrian_p.processing.files.outputs import new_folder
from cambrian_p.recipes.training.from_scratch import room_tokenizer

PATCHES, POOLED, TOKENS = 27**2, 8**2, 8 * 9 + 1  # of a frame; it has a newline for each row, and a camera token


@dataclass(frozen=True)
class Stack:
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int


@dataclass(frozen=True)
class Shape:
    name: str
    vision: Stack
    text: Stack
    key_heads: int
    vocabulary: int
    head_width: int
    frames: int
    lora_frames: tuple[int, ...] = ()

    @property
    def flop(self) -> float:
        """Of a forward pass, with the tower's last layer in full, though we skip most of it."""
        vision, text, head, length = self.vision, self.text, self.head_width, self.frames * TOKENS
        seen, width = vision.hidden_size, text.hidden_size
        tower = vision.num_hidden_layers * seen * (4 * seen + 2 * vision.intermediate_size + 2 * PATCHES) + 588 * seen
        projections = 2 * width * (1 + self.key_heads / text.num_attention_heads) + 3 * text.intermediate_size
        language = TOKENS * text.num_hidden_layers * width * (projections + length)
        return 2 * self.frames * (PATCHES * tower + POOLED * width * (4 * seen + width) + language + 4 * 51.5 * head**2)

    def folder(self) -> Path:
        """It is kept for the next run."""
        if (folder := FOLDER / self.name).exists():
            return folder
        tokenizer = room_tokenizer()
        text = vars(self.text) | {"model_type": "qwen2", "num_key_value_heads": self.key_heads}
        text |= {"vocab_size": self.vocabulary, "eos_token_id": tokenizer.eos_token_id}
        vision = vars(self.vision) | {"model_type": "siglip_vision_model", "image_size": 384, "patch_size": 14}
        backbone = {"model_type": "llava_onevision", "text_config": text, "tie_word_embeddings": False}
        backbone["vision_config"] = vision | {"vision_use_head": False}
        config = CambrianPConfig(vlm_config=backbone, pose_hidden_size=self.head_width, pose_head_trained=True)
        layout = siglip_qwen_settings(config, as_released=True)
        with new_folder(folder) as partial:
            with torch.device(DEVICE):  # a CPU takes minutes to draw 8 billion random weights
                model = CambrianPForConditionalGeneration._from_config(config, dtype=torch.bfloat16)
            model.save_pretrained(partial)
            processor = CambrianPProcessor(tokenizer=tokenizer, max_length=32768, num_frames=self.frames, **layout)
            processor.save_pretrained(partial)
        return folder


SHAPES = {
    shape.name: shape
    for shape in (
        Shape("W", Stack(1152, 4304, 4, 16), Stack(896, 4864, 4, 14), 2, 151936, 2048, frames=16),
        Shape("7B", Stack(1152, 4304, 26, 16), Stack(3584, 18944, 28, 28), 4, 152064, 2048, 90, lora_frames=(32, 128)),
        Shape("tiny", Stack(32, 64, 1, 2), Stack(32, 64, 1, 2), 1, 512, 32, frames=3, lora_frames=(2,)),
    )
}
