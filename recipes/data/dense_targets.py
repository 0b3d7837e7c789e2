"""Targets for the auxiliary outputs: depth and motion at each visual token."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from ...modeling_cambrian_p.auxiliary import DEPTH_UPSAMPLING, MOTION_SIZE
from ...modeling_cambrian_p.backbones.layout import Layout
from ...modeling_cambrian_p.tokens import TokenType
from ...processing.clips import Clip, ClipMetadata
from ...processing.geometry.transforms import back_project

# Motion targets are brought to about unit size.
SHIFT_UNIT, TURN_UNIT, STEP_UNIT = 0.07, 0.1, 0.2  # image sides, radians, metres


def dense_targets(
    token_types: Tensor,
    clips: list[tuple[Clip, ClipMetadata]],
    rows_each: list[int],
    layout: Layout,
    depth: bool,
    motion: bool,
) -> dict[str, Tensor]:
    """Model inputs for the frames of all `clips`, the batch's videos that have camera tokens, which `rows_each` share.

    Grids are padded to the largest. Without any clip there is one empty frame, as every rank must run every module.
    """
    grids = [layout.grid(clip.source.size_hw, clip.fit) for clip, _ in clips]
    rows, columns = np.max([(1, 1), *grids], axis=0)
    count = max(sum(len(clip.indices) for clip, _ in clips), 1)
    cells = np.zeros((count, rows, columns), np.int64)
    log_depth = np.full((count, rows * DEPTH_UPSAMPLING, columns * DEPTH_UPSAMPLING), np.nan, np.float32)
    motions = np.full((count, rows, columns, MOTION_SIZE), np.nan, np.float32)
    steps = np.full((count, 1, MOTION_SIZE), np.nan, np.float32)
    weights = np.repeat(rows_each or [1], [len(clip.indices) for clip, _ in clips] or [1])

    types = token_types.flatten().numpy()
    visual, cameras = np.flatnonzero(types == TokenType.VISUAL), np.flatnonzero(types >= TokenType.FIRST_CAMERA)
    start = 0
    for (clip, metadata), (height, width) in zip(clips, grids, strict=True):
        frames, stride = slice(start, start + len(clip.indices)), width + layout.tokens_after_row
        start = frames.stop
        first_cells = np.searchsorted(visual, cameras[frames]) - height * stride
        offsets = np.add.outer(np.arange(height) * stride, np.arange(width))
        cells[frames, :height, :width] = visual[first_cells[:, None, None] + offsets]
        if clip.targets is None:
            continue
        points = _points(clip, metadata, (height * DEPTH_UPSAMPLING, width * DEPTH_UPSAMPLING))
        log_depth[frames, : points.shape[1], : points.shape[2]] = np.log(points[..., 2])
        if motion:
            motions[frames, :height, :width] = _motion(clip, metadata, points)
            steps[frames, 0, 3:] = motions[frames, 0, 0, 3:]

    targets = {"cells": cells, "weights": weights} | ({"depth_labels": log_depth} if depth else {})
    if motion:  # the camera token, which comes last, is asked for the step alone
        last = np.resize(cameras if len(cameras) else [0], (count, 1))
        targets["motion_tokens"] = np.hstack([cells.reshape(count, -1), last])
        targets["motion_labels"] = np.hstack([motions.reshape(count, -1, MOTION_SIZE), steps])
    return {name: torch.from_numpy(array) for name, array in targets.items()}


def _points(clip: Clip, metadata: ClipMetadata, grid_hw: tuple[int, int]) -> np.ndarray:
    """What an even grid over the model's view sees, in each camera's axes: `(frames, rows, columns, 3)`."""
    assert clip.targets is not None
    points = np.full((len(clip.indices), *grid_hw, 3), np.nan)
    unit_y, unit_x = ((np.arange(length) + 0.5) / length - 0.5 for length in grid_hw)
    for frame, index in enumerate(clip.indices.tolist()):
        if (depth := clip.targets.depth and clip.targets.depth(index)) is None:
            continue
        (height, width), (cx, cy) = metadata.size_hw[frame], clip.targets.intrinsics[frame, :2, 2]
        middle_y, middle_x = (cy, cx) if clip.augmentation and np.isfinite(cx) else (height / 2, width / 2)
        y, x = middle_y + unit_y[:, None] * metadata.view_hw[frame, 0], middle_x + unit_x * metadata.view_hw[frame, 1]
        rows, columns = (y / height * depth.shape[0]).astype(int), (x / width * depth.shape[1]).astype(int)
        z = depth[rows.clip(0, depth.shape[0] - 1), columns.clip(0, depth.shape[1] - 1)]
        z = np.where((z > 0) & (y >= 0) & (y < height) & (x >= 0) & (x < width), z, np.nan)
        points[frame] = back_project(x, y, z, clip.targets.intrinsics[frame])
    return points


def _motion(clip: Clip, metadata: ClipMetadata, points: np.ndarray) -> np.ndarray:
    """`(frames, token rows, token columns, 9)`; NaN in the first frame."""
    assert clip.targets is not None
    poses, (count, height, width, _) = clip.targets.camera_from_world, points.shape
    motion = np.full((count, height // DEPTH_UPSAMPLING, width // DEPTH_UPSAMPLING, MOTION_SIZE), np.nan)
    known = 1 + np.flatnonzero(np.isfinite(poses[1:] + poses[:-1]).all((1, 2)))
    if not len(known):
        return motion
    before_from_now, now = poses[known - 1] @ np.linalg.inv(poses[known]), points[known]
    before = now @ before_from_now[:, None, :3, :3].swapaxes(-1, -2) + before_from_now[:, None, None, :3, 3]
    focal = clip.targets.intrinsics[known][:, [0, 1], [0, 1]] / metadata.view_hw[known, ::-1]
    shift = (before[..., :2] / before[..., 2:].clip(min=0.05) - now[..., :2] / now[..., 2:]) * focal[:, None, None]
    fine = np.concatenate([shift.clip(-0.5, 0.5) / SHIFT_UNIT, np.log(now[..., 2:] / 3)], -1)
    by_token = fine.reshape(len(known), motion.shape[1], DEPTH_UPSAMPLING, -1, DEPTH_UPSAMPLING, 3)
    motion[known, ..., :3] = by_token.mean((2, 4))
    turn = Rotation.from_matrix(before_from_now[:, :3, :3]).as_rotvec() / TURN_UNIT
    step = before_from_now[:, :3, 3] / STEP_UNIT if clip.targets.is_metric else turn * np.nan
    motion[known, ..., 3:] = np.hstack([turn, step])[:, None, None]
    return motion
