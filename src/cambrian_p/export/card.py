"""An exported folder's model card."""

import shlex
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCard, ModelCardData

from ..inference.descriptions import known_wordings, model_limits
from ..modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig
from ..processing.extras import requirements
from ..processing.processing_cambrian_p import CambrianPProcessor
from ..recipes.settings import RECIPE_FILE
from .origin import Origin

_REMOTE_CODE_NEEDS = ("accelerate", "av", "num2words", "opencv", "scipy", "torch", "transformers")


def save_card(
    folder: Path,
    title: str,
    config: CambrianPConfig,
    processor: CambrianPProcessor,
    origin: Origin,
    license: str | None,
    backbone_only: bool,
) -> None:
    recipe = origin.recipe and yaml.safe_dump(origin.recipe, sort_keys=False, default_flow_style=None)
    if recipe:  # so that an export of this export still knows it
        (folder / RECIPE_FILE).write_text(recipe, encoding="utf-8")
    terms: dict[str, Any] = {"license": license} if license else origin.license
    data = ModelCardData(
        base_model=origin.base if origin.is_on_hub else None,
        library_name="transformers",
        pipeline_tag="image-text-to-text",  # the pipeline that takes a video, too
        tags=["cambrian-p"],
        **terms,
    )
    card = ModelCard.from_template(
        data,
        template_path=str(Path(__file__).with_name("card.jinja")),
        title=title,
        config=config,
        frames=processor.num_frames,
        frames_as=processor.layout.sends_frames_as,
        frame_size=processor.frame_size,
        base=origin.base,
        recipe=recipe,
        install=shlex.join(["pip", "install", *(one for one in requirements() if one.startswith(_REMOTE_CODE_NEEDS))]),
        backbone_only=backbone_only,
        poses=config.gives_poses and not backbone_only,
        limits=model_limits(config, processor),
        question=(known_wordings(processor) or ["Where is the sofa?"])[0],
    )
    card.save(folder / "README.md")
