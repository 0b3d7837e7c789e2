"""The camera pose loss (paper, equations 3 and 4)."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class PoseLossSettings:
    """The defaults are the paper's loss, averaged over the head's passes."""

    weight: float = 0.2  # lambda_pose of equation 2
    translation_weight: float = 1.0
    rotation_weight: float = 1.0
    fov_weight: float = 0.5
    divide_by_mean_step: bool = True  # d-bar of equation 4
    min_step: float = 0.01  # metres; the floor of d-bar, which keeps the loss of a still camera finite
    align_scale: bool = True  # s* for samples that are not metric
    average_components: bool = False  # the mean of a part's components, in place of their L1 norm
    pass_decay: float = 1.0  # each pass counts this much of the next one
    error_cap: float | None = None


def pose_loss_parts(
    predicted: Tensor,
    target: Tensor,
    pose_mask: Tensor,
    fov_mask: Tensor,
    is_metric: Tensor,
    settings: PoseLossSettings,
) -> Tensor:
    """Unweighted translation, rotation and field-of-view losses `(videos, 3)`; zero for a video without labels.

    Args:
        predicted: Encodings `(passes, videos, frames, 9)`.
        target: Encodings `(videos, frames, 9)`. Masked entries may hold anything.
        pose_mask: Which frames have a pose, `(videos, frames)`.
        fov_mask: Which have intrinsics, `(videos, frames)`.
        is_metric: Which videos have translations in metres, `(videos,)`.
    """
    fov_mask = fov_mask & pose_mask
    known = torch.cat([pose_mask[..., None].expand(-1, -1, 7), fov_mask[..., None].expand(-1, -1, 2)], -1)
    translation, quat, fov = torch.where(known, predicted.float(), 0).split([3, 4, 2], -1)
    true_translation, true_quat, true_fov = torch.where(known, target.float(), 0).split([3, 4, 2], -1)
    true_quat = torch.where(true_quat[..., 3:] < 0, -true_quat, true_quat)

    if settings.align_scale:
        fixed = translation.detach()
        scale = (fixed * true_translation).sum((-2, -1)) / fixed.square().sum((-2, -1)).clamp(min=1e-12)
        # With its sign, the scale would let a path that runs backwards score as well as the true one.
        translation = translation * torch.where(is_metric, 1.0, scale.abs())[..., None, None]
    translation_error = translation - true_translation
    if settings.divide_by_mean_step:
        floor = torch.where(is_metric | (not settings.align_scale), settings.min_step, 1e-8)
        translation_error = translation_error / mean_step(true_translation, pose_mask).maximum(floor)[:, None, None]

    passes = len(predicted)
    pass_weights = settings.pass_decay ** torch.arange(passes - 1, -1, -1, device=predicted.device) / passes
    parts = []
    for error, mask in ((translation_error, pose_mask), (quat - true_quat, pose_mask), (fov - true_fov, fov_mask)):
        size = error.abs()
        if settings.error_cap is not None:
            size = size.clamp(max=settings.error_cap)
        count = mask.sum(-1).clamp(min=1) * (error.shape[-1] if settings.average_components else 1)
        parts.append((pass_weights[:, None] * size.sum((-2, -1))).sum(0) / count)
    return torch.stack(parts, -1)


def mean_step(translation: Tensor, mask: Tensor) -> Tensor:
    """Equation 4 over the labelled frames of `(videos, frames, 3)`, stepping across the others."""
    order = (~mask).to(torch.uint8).argsort(dim=-1, stable=True)
    steps = translation.take_along_dim(order[..., None], dim=-2).diff(dim=-2).norm(dim=-1)
    real = mask.take_along_dim(order, dim=-1)[:, 1:]
    return (steps * real).sum(-1) / real.sum(-1).clamp(min=1)
