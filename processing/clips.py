"""The frames chosen from a video. Choosing reads no pixels, so a prompt can be sized before anything is decoded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..modeling_cambrian_p.geometry import encode_poses, relative_to_first
from .augmentation import Augmentation, crop_about_centre
from .frames import FrameSource

if TYPE_CHECKING:
    from .layouts import Layout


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


@dataclass(frozen=True)
class Clip:
    source: FrameSource
    indices: np.ndarray
    fit: str
    camera_tokens: bool
    targets: PoseTargets | None = None
    augmentation: Augmentation | None = None
    seed: int = 0  # of the augmentation
    times: np.ndarray = field(init=False)  # as prompts show them: seconds since the video began

    def __post_init__(self) -> None:
        object.__setattr__(self, "times", self.source.timestamps[self.indices] - self.source.timestamps[0])

    def load(self, layout: "Layout") -> tuple[Tensor, ClipMetadata]:
        """Decode, fitting each frame as it comes. Returns uint8 frames `(frames, 3, height, width)`."""
        size_hw = layout.frame_hw(self.source.size_hw, self.fit)
        rng = np.random.default_rng(self.seed)
        share = None if self.augmentation is None else self.augmentation.draw_crop(rng)

        def convert(index: int, frame: np.ndarray) -> tuple[np.ndarray, tuple[int, ...], tuple[int, int]]:
            source_hw = frame.shape[:2]
            if share is not None:
                frame = crop_about_centre(frame, share, self._principal_yx(index))
            return layout.fit(frame, self.fit, size_hw), source_hw, layout.view_size(frame.shape, self.fit)

        fitted, sizes, views = zip(*self.source.read(self.indices, convert), strict=True)
        frames = torch.from_numpy(np.stack(fitted)).permute(0, 3, 1, 2)
        if self.augmentation is not None:
            frames = self.augmentation.recolor(frames.contiguous(), rng)
        return frames, ClipMetadata(
            self.indices, self.source.timestamps[self.indices], np.array(sizes), np.array(views)
        )

    def _principal_yx(self, index: int) -> np.ndarray:
        if self.targets is None:
            return np.full(2, np.nan)
        return self.targets.intrinsics[np.argmax(self.indices == index), [1, 0], 2]

    def pose_labels(self, metadata: ClipMetadata) -> Tensor:
        """Encodings `(frames, 9)` relative to the first sampled frame; NaN where unknown."""
        if self.targets is None:
            return torch.full((len(self.indices), 9), torch.nan)
        focal_hw = torch.from_numpy(self.targets.intrinsics[:, [1, 0], [1, 0]] / metadata.view_hw)
        return encode_poses(relative_to_first(torch.from_numpy(self.targets.camera_from_world)), focal_hw).float()
