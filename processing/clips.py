"""The frames chosen from a video. Choosing reads no pixels, so a prompt can be sized before anything is decoded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..modeling_cambrian_p.tokens import VideoOutline
from .geometry.pose_encoding import decode_poses, encode_poses, relative_to_first
from .geometry.trajectory import Trajectory
from .geometry.transforms import inverse, pinhole
from .video.sources import FrameSource

if TYPE_CHECKING:
    from ..modeling_cambrian_p.backbones.layout import Layout
    from .augmentation import Augmentation


@dataclass(frozen=True)
class PoseTargets:
    """A clip's true cameras. NaN marks what is unknown."""

    camera_from_world: np.ndarray  # (frames, 4, 4)
    intrinsics: np.ndarray  # (frames, 3, 3), pixels of the source frames
    is_metric: bool
    depth: Callable[[int], np.ndarray | None] | None = None  # by frame index, for the auxiliary outputs


@dataclass(frozen=True)
class ClipMetadata:
    """What turns pose encodings back into cameras of the source video."""

    frame_indices: np.ndarray
    timestamps: np.ndarray
    size_hw: np.ndarray  # (frames, 2), of the source
    view_hw: np.ndarray  # (frames, 2), the source pixels that a field of view spans

    def trajectory(self, encodings: Tensor, is_metric: bool) -> Trajectory:
        camera_from_world, focal_hw = decode_poses(encodings.detach().cpu().double().numpy())
        (fy, fx), (cy, cx) = (focal_hw * self.view_hw).T, self.size_hw.T / 2
        intrinsics = pinhole(fx, fy, cx, cy)
        intrinsics[np.isnan(fx)] = np.nan
        poses, size_hw = inverse(camera_from_world), tuple(self.size_hw[0])
        return Trajectory(poses, intrinsics, size_hw, self.frame_indices, self.timestamps, is_metric)


@dataclass(frozen=True)
class Clip:
    source: FrameSource
    indices: np.ndarray
    fit: str
    camera_tokens: bool
    targets: PoseTargets | None = None
    augmentation: "Augmentation | None" = None
    seed: int = 0  # of the augmentation

    @property
    def times(self) -> np.ndarray:
        return self.source.timestamps[self.indices] - self.source.timestamps[0]

    def outline(self, layout: "Layout") -> VideoOutline:
        grid = layout.grid(self.source.size_hw, self.fit)
        return VideoOutline(self.source.name, self.times, grid, self.camera_tokens, self.source.duration)

    def load(self, layout: "Layout") -> tuple[np.ndarray, ClipMetadata]:
        """Decode, fitting each frame as it comes. Returns uint8 frames `(frames, height, width, 3)`."""
        size_hw = layout.frame_hw(self.source.size_hw, self.fit)
        rng = np.random.default_rng(self.seed)
        share = None if self.augmentation is None else self.augmentation.draw_crop(rng)

        def convert(index: int, frame: np.ndarray) -> tuple[np.ndarray, tuple[int, ...], tuple[int, int]]:
            source_hw = frame.shape[:2]
            if share is not None:
                frame = crop_about_centre(frame, share, self._principal_yx(index))
            return layout.fit(frame, self.fit, size_hw), source_hw, layout.view_size(frame.shape, self.fit)

        fitted, sizes, views = zip(*self.source.read(self.indices, convert), strict=True)
        frames = np.stack(fitted) if self.augmentation is None else self.augmentation.recolor(np.stack(fitted), rng)
        timestamps = self.source.timestamps[self.indices]
        return frames, ClipMetadata(self.indices, timestamps, np.array(sizes), np.array(views))

    def _principal_yx(self, index: int) -> np.ndarray:
        if self.targets is None:
            return np.full(2, np.nan)
        return self.targets.intrinsics[np.argmax(self.indices == index), [1, 0], 2]

    def pose_labels(self, metadata: ClipMetadata) -> Tensor:
        """Encodings `(frames, 9)` relative to the first sampled frame; NaN where unknown."""
        if self.targets is None:
            return torch.full((len(self.indices), 9), torch.nan)
        focal_hw = self.targets.intrinsics[:, [1, 0], [1, 0]] / metadata.view_hw
        return torch.from_numpy(encode_poses(relative_to_first(self.targets.camera_from_world), focal_hw)).float()


def crop_about_centre(frame: np.ndarray, share_hw: np.ndarray, principal_yx: np.ndarray) -> np.ndarray:
    """Crop around the principal point, which a pose encoding takes to be the middle. Focal lengths do not change."""
    size = np.array(frame.shape[:2])
    centre = np.where(np.isfinite(principal_yx), principal_yx, size / 2).clip(size / 4, size * 3 / 4)
    half = np.minimum(size * share_hw / 2, np.minimum(centre, size - centre)).clip(min=0.5)
    (top, left), (bottom, right) = np.floor(centre - half + 0.5).astype(int), np.floor(centre + half + 0.5).astype(int)
    return frame[top:bottom, left:right]
