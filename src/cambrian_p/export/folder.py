"""`export`: any checkpoint that we can open, as one folder that stands alone."""

import shutil
from pathlib import Path
from typing import Any

import torch

from ..inference.defaults import resolve
from ..modeling_cambrian_p.backbones import RELEASED_FAMILY
from ..modeling_cambrian_p.checkpoints.configs import fetching, load_config
from ..modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration
from ..processing.files.outputs import check_new_folder, new_folder
from ..processing.processing_cambrian_p import CambrianPProcessor
from .backbone import save_backbone
from .card import save_card
from .origin import find_origin


def export_model(
    name: str | Path,
    out: str | Path,
    backbone_only: bool = False,
    dtype: str | torch.dtype = "auto",
    license: str | None = None,
    **settings: Any,
) -> None:
    """Write weights with any LoRA merged, the processor, the code and a model card. `out` appears only when whole.

    Args:
        backbone_only: Write a checkpoint of the stock model, without camera tokens and pose head.
        license: The Hub's name for the result's licence. By default that of the model which it was made from.
        settings: Override keys of the authors' `config.json`.
    """
    name, out = resolve(name), Path(out)
    if Path(name).is_dir() and out.resolve().is_relative_to(Path(name).resolve()):
        raise ValueError(f"{out} is within {name}, which export leaves as it is; choose a folder outside it.")
    check_new_folder(out)
    with fetching(name):
        if load_config(name, **settings).family == RELEASED_FAMILY and backbone_only:
            raise ValueError(
                f"{name} pools frames in a way that no stock model does, so its backbone cannot stand alone; export "
                "it whole, or fine-tune a stock model."
            )
        processor = CambrianPProcessor.from_pretrained(name, **settings)
        model = CambrianPForConditionalGeneration.from_pretrained(name, dtype=dtype, **settings)
    origin = find_origin(name)
    with new_folder(out) as folder:
        if backbone_only:
            save_backbone(model, processor, folder)
        else:
            model.save_pretrained(folder)
            processor.save_pretrained(folder)
        save_card(folder, out.resolve().name, model.config, processor, origin, license, backbone_only)
        for weights in folder.glob("*.safetensors"):  # they are written for their owner alone, which stops a server
            shutil.copymode(folder / "README.md", weights)
