"""A stream whose poses are measured from the pixels of the frames so far."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from ...processing.cancelling import check_cancelled
from ...processing.geometry.trajectory import Trajectory
from ...processing.geometry.transforms import is_finite
from ...processing.reconstruction.live.follower import Follower
from ...processing.reconstruction.reconstruction import lens_prior
from ...processing.reconstruction.tracking.pictures import Picture
from ...processing.reconstruction.tracking.tracker import is_continuous
from ...processing.video.cuts import with_cuts
from ...processing.video.images import ImageInput
from ...processing.video.live import LiveFrame
from ...processing.video.sources import FrameSource, ImageSequence
from ..answers import Answers
from ..defaults import MAX_NEW_TOKENS
from ..streaming import Stream, pushed_frames

USUAL_SPACING = 1.0  # seconds between the model's frames, if it does not say what it was trained on
SCALE_SPAN = 8  # of the model's frames, between which its distances are compared with the measured ones
MIN_TRAVEL = 0.01  # in depths of the scene, before that comparison says anything
_JOINED_EVERY = 256  # poses; a `Trajectory` for each would take ten times the memory


class RefinedStream:
    """Has the methods of `Stream`. Every frame is tracked, and the model gets them as far apart as in its training.

    The model answers questions, gives the scale if it knows metres, and carries the path where tracking is lost.
    """

    def __init__(self, model_stream: Stream, intrinsics: ArrayLike | None, distortion: ArrayLike | None) -> None:
        self.model_stream, self._known_lens = model_stream, (intrinsics, distortion)
        config = model_stream.model.config
        self._spacing, self._is_metric = config.trained_spacing or USUAL_SPACING, config.is_metric
        self.count, self.segment, self._last_time = 0, 0, -np.inf
        self._joined: list[Trajectory] = []
        self._recent: list[Trajectory] = []
        self._shot: _Shot | None = None
        self._size_hw: tuple[int, int] | None = None
        self._lock, self._thread_pools = threading.RLock(), ThreadpoolController()

    def push(self, frames: ImageInput | Sequence[ImageInput], timestamps: ArrayLike | None = None) -> Trajectory:
        """Add a frame, or a list or array of them. Returns their poses, each from the frames up to its own."""
        with self._lock:
            images, times = pushed_frames(frames, timestamps, self.count, self.model_stream.fps, self._last_time)
            numbered = enumerate(zip(times.tolist(), images, strict=True), self.count)
            return Trajectory.concatenate([self.add(LiveFrame(index, *frame)) for index, frame in numbered])

    def add(self, frame: LiveFrame, picture: Picture | None = None) -> Trajectory:
        """`push` for one frame that has its own index, and perhaps its `picture` for the tracker."""
        check_cancelled()
        # The matrices are small. BLAS's threads would spin between them, on the cores that tracking needs.
        with self._lock, self._thread_pools.limit(limits=1, user_api="blas"):
            if self._size_hw is None:
                self._begin(ImageSequence([frame.pixels], "The stream"))
            self._shot = shot = self._shot or _Shot(Follower(self._lens_prior))
            model_pose = None
            if frame.timestamp - shot.model_time >= 0.9 * self._spacing:  # a camera's times are not exact
                shot.model_time, model_pose = frame.timestamp, self.model_stream.add(frame).world_from_camera[0]
            picture = picture or Picture.from_frame(frame.pixels, self._lens_prior.lens.size_hw)
            return self._keep(frame, shot, is_measured=shot.advance(picture, model_pose))

    def follow(self, source: FrameSource, cuts: bool, wanted: np.ndarray | None = None) -> Iterator[Trajectory]:
        """Run a new stream over all of a video's frames, and yield the pose of each that is `wanted`, or of all."""
        self._begin(source)

        def prepare(index: int, pixels: np.ndarray) -> tuple[LiveFrame, Picture]:  # runs in the decoder's threads
            frame = LiveFrame(index, float(source.timestamps[index]), pixels)
            return frame, Picture.from_frame(pixels, self._lens_prior.lens.size_hw)

        frames: Iterable[tuple[tuple[LiveFrame, Picture], bool]]
        if cuts and source.may_have_cuts:
            frames = with_cuts(source, source.span, prepare, spare_blanks=True)
        else:
            frames = ((prepared, False) for prepared in source.stream(source.span, prepare))
        previous = None
        for (frame, picture), is_cut in frames:
            if is_cut and previous is not None and not is_continuous(previous, picture):
                self.cut()
            previous = picture
            pose = self.add(frame, picture)
            if wanted is None or frame.frame_index in wanted:
                yield pose.with_files(source)
            self._recent.clear()  # the caller keeps what it wants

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
            return Trajectory.concatenate(self._joined + self._recent)

    def ask(self, questions: str | Sequence[str], max_new_tokens: int = MAX_NEW_TOKENS, **sampling: Any) -> Answers:
        """As on `Stream`, from the frames that the model got."""
        return self.model_stream.ask(questions, max_new_tokens, **sampling)

    def _begin(self, source: FrameSource) -> None:
        self._lens_prior, self._size_hw = lens_prior(source, *self._known_lens), source.size_hw

    def _keep(self, frame: LiveFrame, shot: "_Shot", is_measured: bool) -> Trajectory:
        pose, lens = shot.follower.pose.copy(), shot.follower.lens
        pose[:3, 3] *= shot.scale if self._is_metric else 1
        columns: dict[str, Any] = {"frame_indices": [frame.frame_index], "timestamps": [frame.timestamp]}
        columns |= {"segments": [self.segment], "is_measured": [is_measured]}
        if lens is not None:
            columns |= {"intrinsics": [lens.intrinsics(frame.pixels.shape[:2])], "distortion": [lens.distortion]}
        self._recent.append(path := Trajectory(pose[None], size_hw=self._size_hw, is_metric=self._is_metric, **columns))
        if len(self._recent) == _JOINED_EVERY:
            self._joined, self._recent = [*self._joined, Trajectory.concatenate(self._recent)], []
        self.count, self._last_time = self.count + 1, frame.timestamp
        return path


class _Shot:
    """Keeps the model's path and the measured one in step. `scale` is the model's length of one measured unit."""

    def __init__(self, follower: Follower) -> None:
        self.follower, self.model_time, self.scale = follower, -np.inf, 1.0
        self._model_pose: np.ndarray | None = None
        self._positions: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=SCALE_SPAN)  # the model's, and measured
        self._products = self._squares = 0.0

    def advance(self, picture: Picture, model_pose: np.ndarray | None) -> bool:
        """Returns whether the pixels gave the frame's pose."""
        step = np.eye(4)
        if model_pose is not None and not is_finite(model_pose[None])[0]:
            model_pose = None
        if model_pose is not None:
            step = step if self._model_pose is None else np.linalg.inv(self._model_pose) @ model_pose
            step[:3, 3] /= self.scale
            self._model_pose = model_pose
        is_measured = self.follower.push(picture, step)
        if not is_measured:
            self._positions.clear()
        elif model_pose is not None:
            self._positions.append((model_pose[:3, 3], self.follower.pose[:3, 3].copy()))
            by_model, measured = np.linalg.norm(np.subtract(self._positions[-1], self._positions[0]), axis=1)
            self._products, self._squares = self._products + by_model * measured, self._squares + measured**2
            if self._products > 0 and self._squares > MIN_TRAVEL**2:
                self.scale = self._products / self._squares  # by least squares, so standing still counts for nothing
        return is_measured
