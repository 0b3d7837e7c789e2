"""The stock model inside ours. Answers do not need the camera tokens that it was trained with (paper, Table 10)."""

from pathlib import Path
from typing import Any

import torch
from transformers import PROCESSOR_MAPPING, AutoModelForImageTextToText, AutoVideoProcessor

from ..modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration
from ..processing.processing_cambrian_p import CambrianPProcessor


def save_backbone(model: CambrianPForConditionalGeneration, processor: CambrianPProcessor, folder: Path) -> None:
    config = model.config.vlm_config
    with torch.device("meta"):
        stock = AutoModelForImageTextToText.from_config(config)
    stock.model, stock.lm_head, stock.generation_config = model.model, model.lm_head, model.generation_config
    stock.save_pretrained(folder)

    settings: dict[str, Any] = {"chat_template": processor.chat_template}
    if config.model_type == "smolvlm":
        processor.image_processor.max_image_size = {"longest_edge": processor.frame_size}
        settings["image_seq_len"] = (processor.frame_size // processor.layout.token_size) ** 2
    # Servers look for this file, and upstream reads its video settings from it too.
    processor.image_processor.save_pretrained(folder)
    parts = processor.image_processor, processor.tokenizer, AutoVideoProcessor.from_pretrained(folder)
    PROCESSOR_MAPPING[type(config)](*parts, **settings).save_pretrained(folder)
