"""The pose errors as a metric of Hugging Face's `evaluate`, which is the `evaluate` extra."""

from typing import Any

import datasets
import numpy as np
from numpy.typing import ArrayLike

from ..processing.extras import require_extra
from .pose_metrics import compare_poses

require_extra("evaluate", "evaluate", "PoseErrors")
import evaluate  # noqa: E402


class PoseErrors(evaluate.Metric):
    """`compute(predictions=, references=)` takes one path's `world_from_camera` matrices, matched one to one."""

    def _info(self) -> evaluate.MetricInfo:
        pose = datasets.Array2D((4, 4), "float64")
        features = datasets.Features({"predictions": pose, "references": pose})
        return evaluate.MetricInfo(description="ATE and RPE after Sim(3) or SE(3).", citation="", features=features)

    def _compute(self, predictions: ArrayLike, references: ArrayLike, with_scale: bool = True) -> dict[str, Any]:
        return vars(compare_poses(np.array(references), np.array(predictions), with_scale))
