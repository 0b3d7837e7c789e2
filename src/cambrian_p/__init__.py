"""Pose-grounded video models for transformers. Importing this package registers them with the Auto classes."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .eval.qa_run import evaluate_qa as evaluate_qa
    from .export.folder import export_model as export_model
    from .inference.facade import CambrianP as CambrianP
    from .modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig as CambrianPConfig
    from .modeling_cambrian_p.modeling_cambrian_p import (
        CambrianPForConditionalGeneration as CambrianPForConditionalGeneration,
    )
    from .processing.datasets.readers import read_posed_clip as read_posed_clip
    from .processing.geometry.trajectory import Trajectory as Trajectory
    from .processing.processing_cambrian_p import CambrianPProcessor as CambrianPProcessor
    from .processing.reconstruction.refining import refine as refine
    from .processing.reconstruction.scenes import save_scene as save_scene
    from .processing.video.opening import read_video as read_video
    from .recipes.training.arguments import CambrianPTrainingConfig as CambrianPTrainingConfig
    from .recipes.training.trainer import CambrianPTrainer as CambrianPTrainer

_HOMES = {
    "CambrianP": ".inference.facade",
    "CambrianPConfig": ".modeling_cambrian_p.configuration_cambrian_p",
    "CambrianPForConditionalGeneration": ".modeling_cambrian_p.modeling_cambrian_p",
    "CambrianPProcessor": ".processing.processing_cambrian_p",
    "CambrianPTrainer": ".recipes.training.trainer",
    "CambrianPTrainingConfig": ".recipes.training.arguments",
    "Trajectory": ".processing.geometry.trajectory",
    "evaluate_qa": ".eval.qa_run",
    "export_model": ".export.folder",
    "read_posed_clip": ".processing.datasets.readers",
    "read_video": ".processing.video.opening",
    "refine": ".processing.reconstruction.refining",
    "save_scene": ".processing.reconstruction.scenes",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


if "cambrian_p_command" not in sys.modules:  # its docstring gives the reason
    import_module(".auto", __name__)
