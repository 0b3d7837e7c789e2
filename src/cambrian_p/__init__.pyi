from .eval.qa_run import evaluate_qa as evaluate_qa
from .export.folder import export_model as export_model
from .inference.batch.run import run_batch as run_batch
from .inference.facade import CambrianP as CambrianP
from .modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig as CambrianPConfig
from .modeling_cambrian_p.modeling_cambrian_p import (
    CambrianPForConditionalGeneration as CambrianPForConditionalGeneration,
)
from .processing.cancelling import cancellable as cancellable
from .processing.datasets.readers import read_posed_clip as read_posed_clip
from .processing.geometry.trajectory import Trajectory as Trajectory
from .processing.processing_cambrian_p import CambrianPProcessor as CambrianPProcessor
from .processing.reconstruction.refining import refine as refine
from .processing.reconstruction.scenes import save_scene as save_scene
from .processing.video.opening import read_video as read_video
from .recipes.training.arguments import CambrianPTrainingConfig as CambrianPTrainingConfig
from .recipes.training.trainer import CambrianPTrainer as CambrianPTrainer
