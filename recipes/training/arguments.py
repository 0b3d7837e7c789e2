"""A recipe's keys: those of TRL's `SFTConfig`, and ours. docs/training.md describes them."""

from dataclasses import dataclass, field

import torch
from trl import SFTConfig

from ...modeling_cambrian_p.backbones.fitting import check_fit
from ...modeling_cambrian_p.kernels.hardware import has_accelerator, lacks_bfloat16
from ...modeling_cambrian_p.kernels.torch_private import has_fast_bfloat16
from ...modeling_cambrian_p.pose_loss import PoseLossSettings
from ...processing.augmentation import Augmentation
from ...processing.extras import require_extra
from ...processing.processing_cambrian_p import CambrianPProcessor
from ..data.examples import Examples
from ..data.generated import keep_known_questions_for_rooms
from ..data.mixture import dataset_settings
from ..settings import build

FREEZABLE = ("language", "projector", "vision")
# Keys of SFTConfig that would be ignored, with their neutral values.
_UNSUPPORTED = {
    **{"packing": False, "padding_free": False, "loss_type": "nll", "label_smoothing_factor": 0.0},
    **{"chat_template_path": None, "model_init_kwargs": None, "auto_find_batch_size": False, "use_liger_kernel": False},
    **{"train_sampling_strategy": "random", "completion_only_loss": None},
}


@dataclass
class CambrianPTrainingConfig(SFTConfig):
    model_name_or_path: str | None = None
    model_revision: str | None = None
    from_scratch: dict | None = None
    model_settings: dict = field(default_factory=dict)
    dtype: str | None = None
    attn_implementation: str | None = None
    use_peft: bool = False
    lora_r: int = 16
    lora_alpha: int = 32
    lora_dropout: float = 0.0
    lora_target_modules: list | None = None
    load_in_4bit: bool = False
    freeze: list | None = None

    datasets: list = field(default_factory=list)
    eval_datasets: list = field(default_factory=list)
    num_frames: int | None = None
    pose_num_frames: int | None = None
    frame_size: int | None = None
    fit: str | None = None
    pose_fit: str | None = None
    questions_per_video: int = 1
    interleave_ratio: float = 1.0  # beta
    jitter: float = 0.005  # alpha
    augmentation: bool | dict = True
    normalize_by_depth: bool = False
    claims_metres: bool = True
    camera_tokens_without_poses: bool = True
    max_bad_rows: int = 20
    feature_cache_gb: float = 4.0

    pose_loss_weight: float = 0.2  # lambda
    pose_loss: dict = field(default_factory=dict)
    depth_loss_weight: float = 0.0
    motion_loss_weight: float = 0.0
    motion_only_until: float = 0.0  # shares of the run's steps
    motion_loss_until: float = 1.0
    muon: bool = False
    learning_rate: float = 1e-5
    projector_learning_rate: float | None = None
    vision_learning_rate: float = 2e-6
    pose_learning_rate: float = 1e-4

    # SFTConfig's own keys, with defaults that suit video.
    per_device_train_batch_size: int = 1
    per_device_eval_batch_size: int = 1
    max_length: int | None = None
    bf16: bool | str | None = None
    resume_from_checkpoint: bool | str | None = None
    ddp_find_unused_parameters: bool | None = False
    logging_nan_inf_filter: bool = False  # it waits for the device in every step, and hides a diverged run

    def __post_init__(self) -> None:
        self.use_cpu: bool = self.use_cpu or not has_accelerator()
        if isinstance(self.bf16, str) and self.bf16 != "auto":
            raise ValueError(f"bf16 cannot be {self.bf16!r}; it takes true, false or auto.")
        if self.bf16 is None or self.bf16 == "auto":
            self._choose_precision()
        self.remove_unused_columns, self.dataset_kwargs = False, {"skip_prepare_dataset": True}
        self.use_peft = self.use_peft or self.load_in_4bit
        if self.freeze is None:
            self.freeze = ["vision", "projector"] if self.use_peft else []
        if self.eval_datasets and self.eval_strategy == "no":  # type: ignore[has-type]
            self.eval_strategy, self.eval_steps = "steps", 0.2
        if self.deepspeed:
            require_extra("deepspeed", "deepspeed", "ZeRO")
        super().__post_init__()
        self._check()

    def _choose_precision(self) -> None:
        if self.use_cpu:
            self.bf16 = self.bf16 == "auto" and has_fast_bfloat16() and not self.fp16
        elif torch.cuda.is_available():
            self.fp16: bool = self.fp16 or lacks_bfloat16(torch.device("cuda"))
            self.bf16 = not self.fp16
        else:
            self.bf16 = False

    @property
    def n_gpu(self) -> int:
        """A process uses one. With more, upstream would wrap the model in `nn.DataParallel`, which cuts rows apart."""
        return min(super().n_gpu, 1)

    def _check(self) -> None:
        for key, neutral in _UNSUPPORTED.items():
            if getattr(self, key) != neutral:
                raise ValueError(f"{key}={getattr(self, key)!r} is not supported for video rows; remove it.")
        if self.push_to_hub:  # the run's folder names the data's paths, and can hold a token
            raise ValueError("push_to_hub would upload the whole run; upload its model with `cambrian-p export`.")
        if unknown := set(self.freeze or ()) - set(FREEZABLE):
            raise ValueError(f"freeze has {', '.join(unknown)}; the parts are {', '.join(FREEZABLE)}.")
        loss_weights = ("pose_loss_weight", "depth_loss_weight", "motion_loss_weight")
        for key in (*loss_weights, "interleave_ratio", "jitter", "max_bad_rows"):
            if getattr(self, key) < 0:
                raise ValueError(f"{key} cannot be negative.")
        for key in ("num_frames", "pose_num_frames", "questions_per_video"):
            if getattr(self, key) is not None and getattr(self, key) < 1:
                raise ValueError(f"{key} must be 1 or more.")
        if self.dtype not in (None, "float32", "bfloat16", "float16"):
            raise ValueError(f"Unknown dtype {self.dtype!r}; use float32, bfloat16 or float16.")
        if "weight" in self.pose_loss:
            raise ValueError("pose_loss: write its weight as pose_loss_weight.")
        for fit in filter(None, (self.fit, self.pose_fit)):
            check_fit(fit)
        build(PoseLossSettings, self.pose_loss, "pose_loss")
        if self.from_scratch is not None and self.model_name_or_path:
            raise ValueError("Give model_name_or_path or from_scratch, not both; `from_scratch: null` removes it.")
        dataset_settings(self.datasets + self.eval_datasets)
        self._augmentation()

    @property
    def use_poses(self) -> bool:
        """Whether posed rows are needed: for the pose loss, or for an auxiliary one."""
        return self.pose_loss_weight + self.depth_loss_weight + self.motion_loss_weight > 0

    def _augmentation(self) -> Augmentation | None:
        if self.augmentation is False:
            return None
        return build(Augmentation, {} if self.augmentation is True else self.augmentation, "augmentation")

    def examples(self, processor: CambrianPProcessor) -> Examples:
        """This also sets up `processor`, so that the saved one lays frames out as training did."""
        for key in ("num_frames", "frame_size", "fit", "pose_fit"):
            if getattr(self, key) is not None:
                setattr(processor, key, getattr(self, key))
        processor.camera_tokens = self.use_poses
        keep_known_questions_for_rooms(processor, [entry.rooms for entry in dataset_settings(self.datasets)])
        processor.max_length = min(processor.max_length, self.max_length or processor.max_length)
        shared = ("use_poses", "jitter", "pose_num_frames", "normalize_by_depth", "camera_tokens_without_poses")
        settings = {key: getattr(self, key) for key in shared}
        settings |= {"depth_targets": self.depth_loss_weight > 0, "motion_targets": self.motion_loss_weight > 0}
        return Examples(processor, augmentation=self._augmentation(), **settings)
