"""Rigid transforms and the 9-D pose encoding, over any leading dimensions.

Axes are OpenCV's: x right, y down, z forward. An encoding is `[tx, ty, tz, qx, qy, qz, qw, fov_height, fov_width]`
of `camera_from_world`; its translation is not the camera's position.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def rotation_from_quaternion(quat_xyzw: Tensor) -> Tensor:
    """`(..., 4)` of any length to `(..., 3, 3)`. A zero quaternion gives the identity."""
    x, y, z, w = F.normalize(quat_xyzw, dim=-1).unbind(-1)
    entries = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        *(2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)),
        *(2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
    ]
    return torch.stack(entries, -1).unflatten(-1, (3, 3))


def quaternion_from_rotation(rotation: Tensor) -> Tensor:
    """`(..., 3, 3)` to unit `(..., 4)`, scalar last, with w >= 0."""
    trace = rotation.diagonal(dim1=-2, dim2=-1).sum(-1)
    axis = _skew_part(rotation)
    eye = torch.eye(3, dtype=rotation.dtype, device=rotation.device)
    # This is 4 q q^T. Each row is a multiple of q, and the one with the largest diagonal is the best conditioned.
    outer = rotation.new_empty(*rotation.shape[:-2], 4, 4)
    outer[..., :3, :3] = rotation + rotation.mT + (1 - trace)[..., None, None] * eye
    outer[..., :3, 3] = outer[..., 3, :3] = axis
    outer[..., 3, 3] = 1 + trace
    best = outer.diagonal(dim1=-2, dim2=-1).argmax(-1)
    quat = F.normalize(outer.take_along_dim(best[..., None, None], dim=-2).squeeze(-2), dim=-1)
    return torch.where(quat[..., 3:] < 0, -quat, quat)


def rotation_angle(rotation: Tensor) -> Tensor:
    """Radians turned by `(..., 3, 3)`; accurate near 0 and near pi, unlike the arccosine of the trace."""
    return torch.atan2(_skew_part(rotation).norm(dim=-1), rotation.diagonal(dim1=-2, dim2=-1).sum(-1) - 1)


def _skew_part(rotation: Tensor) -> Tensor:
    skew = rotation - rotation.mT
    return torch.stack([skew[..., 2, 1], skew[..., 0, 2], skew[..., 1, 0]], -1)


def rigid(rotation: Tensor, translation: Tensor) -> Tensor:
    """`(..., 3, 3)` and `(..., 3)` to `(..., 4, 4)`."""
    transform = F.pad(torch.cat([rotation, translation[..., None]], -1), (0, 0, 0, 1))
    transform[..., 3, 3] = 1
    return transform


def invert(a_from_b: Tensor) -> Tensor:
    """`b_from_a` of rigid transforms `(..., 4, 4)`."""
    rotation = a_from_b[..., :3, :3].mT
    return rigid(rotation, -(rotation @ a_from_b[..., :3, 3:])[..., 0])


def relative_to_first(camera_from_world: Tensor) -> Tensor:
    """Make the first camera of `(..., frames, 4, 4)` the world (paper, Section 3.1)."""
    return camera_from_world @ invert(camera_from_world[..., :1, :, :])


def encode_poses(camera_from_world: Tensor, focal_hw: Tensor) -> Tensor:
    """`(..., 4, 4)` and focal lengths `(..., 2)`, in image heights and widths, to encodings `(..., 9)`."""
    quat = quaternion_from_rotation(camera_from_world[..., :3, :3])
    return torch.cat([camera_from_world[..., :3, 3], quat, 2 * torch.atan(0.5 / focal_hw)], -1)


def decode_poses(encoding: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `encode_poses`. Focal lengths are NaN where an angle is outside (0, pi), so is no pinhole's."""
    fov = encoding[..., 7:]
    known = ((fov > 0) & (fov < math.pi)).all(-1, keepdim=True)
    focal_hw = torch.where(known, 0.5 / torch.tan(fov / 2), math.nan)
    return rigid(rotation_from_quaternion(encoding[..., 3:7]), encoding[..., :3]), focal_hw
