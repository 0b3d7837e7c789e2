"""Pose-grounded video models for transformers. Importing this package registers them with the Auto classes."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .export.folder import export_model as export_model
    from .facade import CambrianP as CambrianP
    from .modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig as CambrianPConfig
    from .modeling_cambrian_p.modeling_cambrian_p import (
        CambrianPForConditionalGeneration as CambrianPForConditionalGeneration,
    )
    from .processing.datasets import read_posed_clip as read_posed_clip
    from .processing.processing_cambrian_p import CambrianPProcessor as CambrianPProcessor
    from .processing.reconstruction.refining import refine as refine
    from .processing.reconstruction.scenes import save_scene as save_scene
    from .processing.trajectory import Trajectory as Trajectory
    from .processing.video import read_video as read_video
    from .recipes.arguments import CambrianPTrainingConfig as CambrianPTrainingConfig
    from .recipes.trainer import CambrianPTrainer as CambrianPTrainer

_HOMES = {
    "CambrianP": ".facade",
    "CambrianPConfig": ".modeling_cambrian_p.configuration_cambrian_p",
    "CambrianPForConditionalGeneration": ".modeling_cambrian_p.modeling_cambrian_p",
    "CambrianPProcessor": ".processing.processing_cambrian_p",
    "CambrianPTrainer": ".recipes.trainer",
    "CambrianPTrainingConfig": ".recipes.arguments",
    "Trajectory": ".processing.trajectory",
    "export_model": ".export.folder",
    "read_posed_clip": ".processing.datasets",
    "read_video": ".processing.video",
    "refine": ".processing.reconstruction.refining",
    "save_scene": ".processing.reconstruction.scenes",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


# Registering imports transformers, which takes seconds. The command line does it only when it loads a model.
if Path(sys.argv[0] if sys.argv else "").stem != "cambrian-p":
    import_module(".auto", __name__)
