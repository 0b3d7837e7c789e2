"""The checkpoint's settings."""

import math
from pathlib import Path
from typing import Any

from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from .checkpoints.released import RELEASED_TYPES, convert_config, measure_local, released_settings

FORMAT_VERSION = 1


class CambrianPConfig(PreTrainedConfig):
    """A stock vision-language model's configuration, plus the camera head's.

    Args:
        vlm_config: The backbone. `llava_onevision` stands for the released SigLIP + Qwen2 family.
        backbone_family: Names the family where that is not the backbone's `model_type`, as for stock LLaVA-OneVision.
        pooled_side: The released family pools each frame to this many tokens a side.
        num_text_tokens: Ids from here on are padding rows of the vocabulary, and are never generated.
        has_pose_head: Whether camera tokens and a head exist.
        pose_head_trained: Poses are returned only if this is set. The trainer sets it.
        pose_hidden_size: The head's width. By default the language model's, up to 2048.
        pose_causal: Whether a frame's pose is blind to later frames, so that streaming equals the offline pass.
        is_metric: Whether translations are metres.
        has_steady_scale: Whether they are in one unit in every pass, though it is not metres on real video.
        trained_frames: The most frames that a posed training sample had. Longer videos go in windows of this many.
        trained_spacing: The longest mean time between such a sample's frames, in seconds.
        pose_loss: Fields of `PoseLossSettings`. Empty means the paper's loss.
        has_depth_head: Whether `DepthHead` exists, which only training uses.
        has_motion_probe: The same for `MotionProbe`.
    """

    model_type = "cambrian_p"
    sub_configs_defaults = {"vlm_config": SubConfigSpec(config_class=AutoConfig, model_type="llava_onevision")}
    keys_to_ignore_at_inference = ["cache"]

    vlm_config: Any = None
    format_version: int = FORMAT_VERSION
    backbone_family: str | None = None
    pooled_side: int = 8
    num_text_tokens: int | None = None
    has_pose_head: bool = True
    pose_head_trained: bool = False
    pose_hidden_size: int | None = None
    pose_num_layers: int = 4
    pose_num_heads: int = 16
    pose_num_passes: int = 4
    pose_causal: bool = True
    is_metric: bool = False
    has_steady_scale: bool = False
    trained_frames: int | None = None
    trained_spacing: float | None = None
    pose_loss: dict[str, Any] | None = None
    has_depth_head: bool = False
    has_motion_probe: bool = False

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This checkpoint has format version {self.format_version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade cambrian-p."
            )
        super().__post_init__(**kwargs)
        self.tie_word_embeddings = self.vlm_config.tie_word_embeddings
        self.pose_loss = self.pose_loss or {}
        if self.pose_hidden_size is None:
            head_size = math.ceil(self.get_text_config().hidden_size / self.pose_num_heads)
            self.pose_hidden_size = min(2048, head_size * self.pose_num_heads)

    @property
    def family(self) -> str:
        return self.backbone_family or self.vlm_config.model_type

    @property
    def gives_poses(self) -> bool:
        return self.has_pose_head and self.pose_head_trained

    def get_text_config(self, decoder: bool | None = None, encoder: bool | None = None) -> PreTrainedConfig:
        return self.vlm_config.get_text_config(decoder=decoder, encoder=encoder)

    @classmethod
    def get_config_dict(cls, name: str | Path, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        stored, kwargs = super().get_config_dict(name, **kwargs)
        if stored.get("model_type") in RELEASED_TYPES:
            return _converted(stored, name, kwargs)
        return stored, kwargs


def _converted(
    stored: dict[str, Any], name: str | Path, kwargs: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The authors' settings as ours, and the arguments that are left once some have overridden theirs."""
    overrides = released_settings(kwargs)
    others = {key: value for key, value in kwargs.items() if key not in overrides}
    return convert_config(stored | measure_local(name) | overrides, name), others


class ReleasedConfig(PreTrainedConfig):
    """Lets `AutoConfig` open the authors' Cambrian-P folders. It hands back a `CambrianPConfig`."""

    model_type = "llava_qwen"

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> CambrianPConfig:
        converted, kwargs = _converted(config_dict, kwargs.get("name_or_path", ""), kwargs)
        return CambrianPConfig.from_dict(converted, **kwargs)


class ReleasedBaseConfig(ReleasedConfig):
    """The same for Cambrian-S."""

    model_type = "cambrian_qwen"
