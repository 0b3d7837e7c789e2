"""What the trainer logs: sums kept between two log lines, and reduced across processes only then."""

import time
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn import functional as F

from ...eval.pose_metrics import compare_poses
from ...modeling_cambrian_p.modeling_cambrian_p import CambrianPOutput
from ...processing.geometry.pose_encoding import decode_poses
from ...processing.geometry.transforms import inverse

_POSE_LOSSES = ("pose_loss", "translation_loss", "rotation_loss", "fov_loss")
_PATH_ERRORS = ("ate", "rpe_trans", "rpe_rot_deg")
# Each figure, and the count that it is a mean over.
_MEANS = {
    "text_loss": "tokens",
    **dict.fromkeys(_POSE_LOSSES, "videos"),
    **dict.fromkeys(("rotation_error_deg", "no_motion_error_deg"), "turns"),
    **{"depth_loss": "depth_frames", "motion_loss": "motion_frames"},
    **dict.fromkeys(_PATH_ERRORS, "paths"),
}
_NAMES = (*_MEANS, *dict.fromkeys(_MEANS.values()), "frames")


class Meter:
    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self.reset()

    def reset(self) -> None:
        self.sums = dict(zip(_NAMES, torch.zeros(len(_NAMES), device=self.accelerator.device), strict=True))
        self.started = time.perf_counter()

    def _add(self, **values: Any) -> None:
        for name, value in values.items():
            self.sums[name] += value.to(self.sums[name]) if isinstance(value, Tensor) else value

    @torch.no_grad()
    def add_batch(
        self, inputs: dict[str, Any], output: CambrianPOutput, divisors: tuple[int, ...], frames: int
    ) -> None:
        """`divisors` are the token and video counts that the model divided its losses by."""
        self._add(text_loss=output["text_loss"] * max(divisors[0], 1), tokens=len(output["logits"]), frames=frames)
        if "pose_labels" not in inputs:
            return
        mask, labels = inputs["pose_mask"], inputs["pose_labels"]
        mask = mask * inputs["pose_weights"][:, None]
        self._add(**{name: output[name] * max(divisors[1], 1) for name in _POSE_LOSSES}, videos=mask.amax(-1).sum())
        truth, predicted = (poses[:, 1:, 3:7].to(labels) for poses in (labels, output["pose_encodings"][-1]))
        for name in ("depth", "motion"):
            if f"{name}_loss" in output:
                self._add(**{f"{name}_loss": output[f"{name}_loss"], f"{name}_frames": mask.sum()})
        later = mask[:, 1:]
        errors, turns = _degrees_between(predicted, truth), _degrees_between(truth.new_tensor([0, 0, 0, 1]), truth)
        self._add(rotation_error_deg=(errors * later).sum(), no_motion_error_deg=(turns * later).sum())
        self._add(turns=later.sum())

    def add_paths(self, inputs: dict[str, Any], output: CambrianPOutput) -> None:
        if "pose_labels" not in inputs:
            return
        videos = inputs["pose_labels"], output["pose_encodings"][-1], inputs["pose_mask"].cpu().numpy()
        for *encodings, mask in zip(*videos, strict=True):
            truth, path = (inverse(decode_poses(poses.cpu().double().numpy())[0]) for poses in encodings)
            if mask.sum() > 2 and np.isfinite(path).all():
                errors = vars(compare_poses(truth[mask], path[mask]))
                self._add(**{name: errors[name] for name in _PATH_ERRORS}, paths=1)

    def read(self) -> dict[str, float]:
        """Every process must call this."""
        totals = self.accelerator.reduce(torch.stack(list(self.sums.values())), "sum")
        sums = dict(zip(_NAMES, totals.tolist(), strict=True))
        figures = {name: sums[name] / sums[count] for name, count in _MEANS.items() if sums[count]}
        figures["frames_per_second"] = sums["frames"] / (time.perf_counter() - self.started)
        self.reset()
        return figures


def _degrees_between(first_xyzw: Tensor, second_xyzw: Tensor) -> Tensor:
    """The angle between two rotations. It stays on their device, and is accurate near 0, unlike an arccosine."""
    first, second = F.normalize(first_xyzw, dim=-1), F.normalize(second_xyzw, dim=-1)
    apart, together = (first - second).norm(dim=-1), (first + second).norm(dim=-1)
    return 4 * torch.atan2(apart.minimum(together), apart.maximum(together)).rad2deg()
