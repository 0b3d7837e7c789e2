"""Optional outputs on the visual tokens. They shape training and play no part in answers or poses."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DEPTH_UPSAMPLING = 4  # depth pixels along a token's side
MOTION_SIZE = 9  # a token's image shift (2) and log depth (1), and the camera's step (6), since the frame before


class MotionProbe(nn.Linear):
    """Predicts each token's motion. Without this loss, a new model has almost no gradient toward comparing frames."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__(hidden_size, MOTION_SIZE, bias=False)


def motion_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """For each frame of `(frames, tokens, 9)`. NaN targets do not count."""
    known = target.isfinite()
    errors = F.smooth_l1_loss(predicted.float(), target.nan_to_num(), reduction="none", beta=0.1) * known
    return errors.sum((1, 2)) / predicted.shape[1]


class FusionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(F.relu(self.first(F.relu(features))))


class DepthHead(nn.Module):
    """A DPT-style head with RMSNorm (paper, Section 7.2): four layers' tokens, fused from coarse and deep to fine."""

    SCALES = (1, 1, 2, DEPTH_UPSAMPLING)
    DEPTHS = (1.0, 0.75, 0.5, 0.25)  # of the layer that each level reads, as a share of the language model

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        width = min(256, max(16, hidden_size // 8))
        self.norms = nn.ModuleList(nn.RMSNorm(hidden_size, eps=1e-6) for _ in self.SCALES)
        self.projections = nn.ModuleList(nn.Linear(hidden_size, width * scale**2) for scale in self.SCALES)
        self.fusions = nn.ModuleList(FusionBlock(width) for _ in self.SCALES)
        self.to_depth = nn.Conv2d(width, 1, 1)

    def forward(self, layers: Sequence[Tensor], cells: Tensor) -> Tensor:
        """Log depth `(frames, 4 x rows, 4 x columns)`.

        Args:
            layers: The language model's hidden states, each `(batch, length, hidden)`.
            cells: Each frame's grid of positions in the flattened batch, `(frames, rows, columns)`.
        """
        fused = torch.zeros(())
        for level, scale in enumerate(self.SCALES):
            depth = math.ceil((len(layers) - 1) * self.DEPTHS[level])
            tokens = layers[depth].flatten(0, 1)[cells].to(self.to_depth.weight)
            features = F.pixel_shuffle(self.projections[level](self.norms[level](tokens)).permute(0, 3, 1, 2), scale)
            if level:
                features = features + F.interpolate(fused, features.shape[2:], mode="bilinear")
            fused = self.fusions[level](features)
        return self.to_depth(F.relu(fused))[:, 0].float()


def depth_loss(log_depth: Tensor, target: Tensor) -> Tensor:
    """L1 on log depth and on its gradients, for each frame. `target` is log depth, NaN where unknown."""
    known = target.isfinite()
    error = (log_depth - target.nan_to_num()) * known
    total = error.abs().sum((1, 2))
    for axis in (1, 2):
        both = known.narrow(axis, 1, known.shape[axis] - 1) & known.narrow(axis, 0, known.shape[axis] - 1)
        total = total + (error.diff(dim=axis).abs() * both).sum((1, 2))
    return total / known.sum((1, 2)).clamp(min=1)
