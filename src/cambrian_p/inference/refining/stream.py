"""A stream whose poses are measured from the pixels of the frames so far."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from ...processing.cancelling import check_cancelled
from ...processing.geometry.trajectory import Trajectory
from ...processing.geometry.trajectory_output import GrowingPath
from ...processing.reconstruction.engine import read_pictures
from ...processing.reconstruction.live.follower import Follower
from ...processing.reconstruction.reconstruction import lens_prior
from ...processing.reconstruction.tracking.pictures import Picture
from ...processing.video.images import ImageInput
from ...processing.video.live import LiveFrame
from ...processing.video.sources import FrameSource, ImageSequence
from ..answers import Answers
from ..defaults import MAX_NEW_TOKENS
from ..streaming import Stream, pushed_frames
from .guide import Guide


class RefinedStream:
    """Has the methods of `Stream`. Every frame is tracked, and the model gets them as far apart as in its training.

    The model answers questions, gives the scale if it knows metres, and carries the path where tracking is lost.
    """

    def __init__(self, model_stream: Stream, intrinsics: ArrayLike | None, distortion: ArrayLike | None) -> None:
        self.model_stream, self._known_lens = model_stream, (intrinsics, distortion)
        self._is_metric = model_stream.model.config.is_metric
        self.count, self.segment, self._last_time = 0, 0, -np.inf
        self._path = GrowingPath()
        self._shot: tuple[Guide, Follower] | None = None
        self._size_hw: tuple[int, int] | None = None
        self._lock, self._thread_pools = threading.RLock(), ThreadpoolController()

    def push(self, frames: ImageInput | Sequence[ImageInput], timestamps: ArrayLike | None = None) -> Trajectory:
        """Add a frame, or a list or array of them. Returns their poses, each from the frames up to its own."""
        with self._lock:
            pushed = pushed_frames(frames, timestamps, self.count, self.model_stream.fps, self._last_time)
            return Trajectory.concatenate([self.add(frame) for frame in pushed])

    def add(self, frame: LiveFrame, picture: Picture | None = None) -> Trajectory:
        """`push` for one frame that has its own index, and perhaps its `picture` for the tracker."""
        check_cancelled()
        # The matrices are small. BLAS's threads would spin between them, on the cores that tracking needs.
        with self._lock, self._thread_pools.limit(limits=1, user_api="blas"):
            if self._size_hw is None:
                self._begin(ImageSequence([frame.pixels], "The stream"))
            if self._shot is None:
                guide = Guide(self.model_stream)
                self._shot = guide, Follower(self._lens_prior, guide.motion)
            guide, follower = self._shot
            guide.offer(frame)
            picture = picture or self._picture(frame.pixels)
            is_measured = follower.push(picture, frame.timestamp)
            guide.note(follower.pose[:3, 3] if is_measured else None)
            return self._keep(frame, follower, guide.scale if self._is_metric else 1.0, is_measured)

    def follow(self, source: FrameSource, cuts: bool, wanted: np.ndarray | None = None) -> Iterator[Trajectory]:
        """Run a new stream over all of a video's frames, and yield the pose of each that is `wanted`, or of all."""
        self._begin(source)

        def prepare(index: int, pixels: np.ndarray) -> tuple[LiveFrame, Picture]:  # runs in the decoder's threads
            frame = LiveFrame(index, float(source.timestamps[index]), pixels)
            return frame, self._picture(pixels)

        for frame, picture, is_cut in read_pictures(source, source.span, prepare, cuts and source.may_have_cuts):
            if is_cut:
                self.cut()
            pose = self.add(frame, picture)
            if wanted is None or frame.frame_index in wanted:
                yield pose.with_files(source)
            self._path = GrowingPath()  # the caller keeps what it wants

    def cut(self) -> None:
        """Start a new segment, with a world and a lens of its own, at the next frame."""
        with self._lock:
            if self._shot:
                self.model_stream.cut()
                self._shot, self.segment = None, self.segment + 1

    def trajectory(self) -> Trajectory:
        """All poses so far, as `push` gave them."""
        with self._lock:
            if not self.count:
                raise ValueError("The stream has no frames yet; push some first.")
            return self._path.whole()

    def ask(self, questions: str | Sequence[str], max_new_tokens: int = MAX_NEW_TOKENS, **sampling: Any) -> Answers:
        """As on `Stream`, from the frames that the model got."""
        return self.model_stream.ask(questions, max_new_tokens, **sampling)

    def _begin(self, source: FrameSource) -> None:
        self._lens_prior, self._size_hw = lens_prior(source, *self._known_lens), source.size_hw

    def _picture(self, pixels: np.ndarray) -> Picture:
        return Picture.from_frame(pixels, self._lens_prior.lens.size_hw, is_prepared=False)

    def _keep(self, frame: LiveFrame, follower: Follower, scale: float, is_measured: bool) -> Trajectory:
        pose, lens = follower.pose.copy(), follower.lens
        pose[:3, 3] *= scale
        columns: dict[str, Any] = {"frame_indices": [frame.frame_index], "timestamps": [frame.timestamp]}
        columns |= {"segments": [self.segment], "is_measured": [is_measured]}
        if lens is not None:
            columns |= {"intrinsics": [lens.intrinsics(frame.pixels.shape[:2])], "distortion": [lens.distortion]}
        self._path.add(path := Trajectory(pose[None], size_hw=self._size_hw, is_metric=self._is_metric, **columns))
        self.count, self._last_time = self.count + 1, frame.timestamp
        return path
