"""Removing a lens's distortion, so that the pixels agree with the pinhole camera that the pose labels describe."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ..geometry.transforms import is_finite, nearest
from ..video.sources import FrameLoader, FrameSource
from .record import PosedClip


def undistorted(clip: PosedClip) -> PosedClip:
    """The clip as an ideal lens with the same intrinsics would have seen it, depth maps included."""
    if clip.distortion is None or not clip.distortion.any() or not is_finite(clip.intrinsics).all():
        return clip
    frames = Undistorted(clip)
    return replace(clip, frames=frames, distortion=None, depth=clip.depth and frames.depth)


class Undistorted(FrameSource):
    def __init__(self, clip: PosedClip) -> None:
        self.clip, self.name, self.timestamps = clip, clip.frames.name, clip.frames.timestamps
        self.has_clock, self.size_hw = clip.frames.has_clock, clip.frames.size_hw

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        def finish(index: int, load: FrameLoader) -> np.ndarray:
            return self._remap(index, load(), is_depth=False)

        for index, load in zip(indices, self.clip.frames.loaders(indices), strict=True):
            yield partial(finish, index, load)

    def depth(self, index: int) -> np.ndarray | None:
        depth = self.clip.depth(index) if self.clip.depth else None
        return None if depth is None else self._remap(index, depth, is_depth=True)

    def _remap(self, index: int, image: np.ndarray, is_depth: bool) -> np.ndarray:
        """A frame without a pose takes the lens of the nearest that has one."""
        import cv2  # most clips have no distortion, and need not wait for it

        assert self.clip.distortion is not None
        (row,), _ = nearest(np.array([index]), self.clip.frame_indices)
        matrix = self.clip.intrinsics[row]
        if is_depth:  # which may be smaller than the frame
            matrix = matrix * np.array([[image.shape[1] / self.size_hw[1]], [image.shape[0] / self.size_hw[0]], [1]])
        maps = _maps(tuple(matrix.ravel()), tuple(self.clip.distortion[row]), image.shape[:2])
        if is_depth:  # a blend of two depths is on neither surface
            return cv2.remap(image, *maps, cv2.INTER_NEAREST, borderMode=cv2.BORDER_CONSTANT)
        return cv2.remap(image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@lru_cache(maxsize=4)
def _maps(
    matrix: tuple[float, ...], distortion: tuple[float, ...], size_hw: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of the ideal picture, its column and its row in the real one."""
    import cv2

    camera = np.reshape(matrix, (3, 3))
    return cv2.initUndistortRectifyMap(camera, np.array(distortion), np.eye(3), camera, size_hw[::-1], cv2.CV_32FC1)
