"""The training losses, from the language model's output (paper, equation 2)."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from .auxiliary import depth_loss, motion_loss
from .pose_loss import PoseLossSettings, pose_loss_parts


class PoseSupervision:
    """The pose targets among the model's inputs. `pose_loss_parts` describes the first four.

    FSDP casts float inputs to 16 bits, even inside dictionaries and dataclasses, which would round a position 5 m away
    to 3 cm. It does not look inside a plain object, so the trainer passes this one.
    """

    def __init__(self, inputs: dict[str, Any]) -> None:
        """Takes the targets out of `inputs`."""
        self.labels: Tensor | None = inputs.pop("pose_labels", None)
        self.pose_mask: Tensor | None = inputs.pop("pose_mask", None)
        self.fov_mask: Tensor | None = inputs.pop("fov_mask", None)
        self.is_metric: Tensor | None = inputs.pop("is_metric", None)
        self.weights: Tensor | int = inputs.pop("pose_weights", 1)  # how many rows each video counts as
        self.num_videos: Tensor | int | None = inputs.pop("num_posed_videos", None)  # in the whole optimiser step
        self.dense: dict[str, Tensor] = inputs.pop("dense_labels", None) or {}  # for the auxiliary heads


def compute_losses(
    model: PreTrainedModel, states: ModelOutput, encodings: Tensor | None, given: PoseSupervision, loss: Tensor
) -> dict[str, Tensor]:
    """The loss fields of `CambrianPOutput`. `encodings` are all passes of the pose head, if it ran, and `loss` is
    the text loss.
    """
    hidden, losses = states.last_hidden_state, {}
    if given.labels is not None and encodings is not None:
        settings = PoseLossSettings(**model.config.pose_loss)
        losses = _pose_losses(encodings, given.labels, given, settings)
        loss = loss + settings.weight * losses["pose_loss"].to(loss.device)
    elif model.config.has_pose_head:  # every rank must use every weight in every step
        unused = model.pose_head(hidden[:1, -1:]) if encodings is None else encodings
        loss = loss + 0 * unused.sum().to(loss.device)
    dense = given.dense
    if "depth_labels" in dense:
        predicted = model.depth_head(states.hidden_states, dense["cells"])
        losses["depth_loss"] = (depth_loss(predicted, dense["depth_labels"]) * dense["weights"]).sum()
    if "motion_labels" in dense:
        predicted = model.motion_probe(hidden).flatten(0, 1)[dense["motion_tokens"]]
        losses["motion_loss"] = (motion_loss(predicted, dense["motion_labels"]) * dense["weights"]).sum()
    return losses | {"loss": loss}


def cross_entropy_loss(logits: Tensor, targets: Tensor, num_tokens: Tensor | int | None) -> Tensor:
    total = F.cross_entropy(logits.float(), targets.to(logits.device), reduction="sum")
    return _mean(total, len(logits) if num_tokens is None else num_tokens)


def _pose_losses(
    encodings: Tensor, labels: Tensor, given: PoseSupervision, settings: PoseLossSettings
) -> dict[str, Tensor]:
    if labels.shape != encodings.shape[1:]:
        raise ValueError(f"pose_labels has shape {tuple(labels.shape)}, but should have {tuple(encodings.shape[1:])}.")
    if given.is_metric is None:
        raise ValueError("pose_labels needs is_metric, one flag for each video: scale is never assumed.")
    pose_mask = labels[..., :7].isfinite().all(-1) if given.pose_mask is None else given.pose_mask
    fov_mask = labels[..., 7:].isfinite().all(-1) if given.fov_mask is None else given.fov_mask
    parts = pose_loss_parts(encodings.to(labels.device), labels, pose_mask, fov_mask, given.is_metric, settings)
    weights = pose_mask.any(-1) * given.weights
    num_videos = weights.sum() if given.num_videos is None else given.num_videos
    translation, rotation, fov = _mean((parts * weights[:, None]).sum(0), num_videos)
    total = settings.translation_weight * translation + settings.rotation_weight * rotation + settings.fov_weight * fov
    return {"pose_loss": total, "translation_loss": translation, "rotation_loss": rotation, "fov_loss": fov}


def _mean(total: Tensor, count: Tensor | int) -> Tensor:
    return total / (count.to(total.device).clamp(min=1) if isinstance(count, Tensor) else max(count, 1))
