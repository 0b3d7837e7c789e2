"""The stock model inside ours. Answers do not need the camera tokens that it was trained with (paper, Table 10)."""

from pathlib import Path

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

    arguments = processor.layout.stock_processor_arguments()
    # Servers look for this file, and upstream reads its video settings from it too.
    processor.image_processor.save_pretrained(folder)
    arguments |= {"image_processor": processor.image_processor, "tokenizer": processor.tokenizer}
    arguments.setdefault("video_processor", AutoVideoProcessor.from_pretrained(folder))
    template = processor.chat_template
    if "enable_thinking" in template:  # the model was trained to answer at once
        template = "{%- set enable_thinking = enable_thinking | default(false) -%}" + template
    PROCESSOR_MAPPING[type(config)](chat_template=template, **arguments).save_pretrained(folder)
