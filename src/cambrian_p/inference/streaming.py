"""Poses for frames as they arrive, on video of any length, in flat memory (paper, Section A.4)."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..modeling_cambrian_p.backbones.fitting import check_fit
from ..processing.geometry.alignment import join_window, shared_frames
from ..processing.geometry.trajectory import Trajectory
from ..processing.processing_cambrian_p import CambrianPProcessor
from ..processing.video.images import ImageInput, to_rgb
from ..processing.video.live import LiveFrame
from ..processing.video.sampling import uniform_indices
from ..processing.video.sources import FrameSource
from .answers import Answers
from .defaults import MAX_NEW_TOKENS
from .encoding import EncodedFrame, FrameEncoder, Model
from .memory import explaining_memory
from .windows import Window, question_prompts

P = ParamSpec("P")
T = TypeVar("T")


def _locked(method: Callable[Concatenate["Stream", P], T]) -> Callable[Concatenate["Stream", P], T]:
    """Calls from several threads run one after another, since they share the stream's caches."""

    @wraps(method)
    def locked(stream: "Stream", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with stream._lock, torch.inference_mode(), stream._explaining_memory():
            return method(stream, *args, **kwargs)

    return locked


def pushed_frames(
    frames: ImageInput | Sequence[ImageInput], timestamps: ArrayLike | None, count: int, fps: float, last_time: float
) -> list[LiveFrame]:
    """The frames of a push that follows `count` frames."""
    is_several = isinstance(frames, list | tuple) or getattr(frames, "ndim", 0) == 4
    images = [to_rgb(frame) for frame in cast(Sequence[ImageInput], frames if is_several else [frames])]
    times = (count + np.arange(len(images))) / fps if timestamps is None else np.atleast_1d(timestamps).astype(float)
    if not images or len(times) != len(images):
        raise ValueError(f"Got {len(images)} frames and {len(times)} timestamps; push one or more, with one each.")
    if not np.isfinite(times).all() or (np.diff([last_time, *times]) < 0).any():
        raise ValueError("Timestamps must be finite, and must not go back.")
    return list(map(LiveFrame, range(count, count + len(images)), times.tolist(), images))


class Stream:
    """Owns its caches and positions, so several streams can share one model. `CambrianP.stream` describes it."""

    def __init__(self, model: Model, processor: CambrianPProcessor, fit: str | None, fps: float, window: int) -> None:
        model.require_pose_head()
        if window < 2 or not fps > 0:
            raise ValueError(f"A stream needs a window of 2 or more frames and an fps above 0; got {window} and {fps}.")
        self.model, self.processor, self.fps, self.window_length = model, processor, fps, window
        self.fit = check_fit(fit or processor.pose_fit)
        self.count, self.segment = 0, 0
        self.window = Window(model, processor, self.fit, start=0)
        self._has_steady_scale = model.config.is_metric or model.config.has_steady_scale
        self._finished: list[Trajectory] = []  # the poses of closed windows, which no longer change
        self._shared = np.zeros((0, 4, 4))  # the poses of the frames that this window shares with the last
        self._kept: list[EncodedFrame] = []  # every `_stride`-th frame, for questions
        self._stride = 1
        self._lock = threading.RLock()

    @_locked
    def push(self, frames: ImageInput | Sequence[ImageInput], timestamps: ArrayLike | None = None) -> Trajectory:
        """Add a frame, or a list or array of them. Returns their poses, each from the frames up to its own."""
        last_time = self._kept[-1].timestamp if self._kept else -np.inf
        return self.add(*pushed_frames(frames, timestamps, self.count, self.fps, last_time))

    @_locked
    def add(self, *frames: LiveFrame) -> Trajectory:
        """`push` for frames that have their own indices."""
        return Trajectory.concatenate(self._add(self._encode(frames), live=True))

    @_locked
    def hold(self, *frames: LiveFrame) -> None:
        """`add`, with the language model's work put off until the window is full or something is asked."""
        self._add(self._encode(frames), live=False)

    @_locked
    def window_path(self) -> Trajectory:
        """The poses of the latest window."""
        return self._in_world()

    def _encode(self, frames: Sequence[LiveFrame]) -> list[EncodedFrame]:
        if not self.count:
            self._begin(frames[0].pixels.shape[:2], frames[0].timestamp)
        return self._encoder.encode([self._encoder.fit_frame(*frame) for frame in frames])

    def follow(
        self,
        source: FrameSource,
        indices: np.ndarray,
        live: bool,
        cuts: bool,
        on_frames: Callable[[list[EncodedFrame]], None] = lambda frames: None,
    ) -> Iterator[Trajectory]:
        """Run a new stream over a video's frames, and yield their poses in pieces.

        With `live`, each pose comes from the frames up to its own. Without, the model waits for a whole window.
        """
        self._begin(source.size_hw, source.timestamps[0])
        with self._explaining_memory():
            for frames, follows_cut in self._encoder.read(source, indices.tolist(), cuts):
                if follows_cut:
                    self.cut()
                on_frames(frames)
                live_poses = self._add(frames, live)
                yield from live_poses if live else self._finished
                self._finished = []
        if not live:
            yield self.trajectory()

    def _begin(self, source_hw: tuple[int, int], start: float) -> None:
        self._encoder = FrameEncoder(self.model, self.processor.layout, self.fit, source_hw)
        self.window.start = start

    def _explaining_memory(self) -> AbstractContextManager[None]:
        option = "--window, or window in from_pretrained,"
        return explaining_memory(self.model, self.processor, self.window_length, option)

    @_locked
    def _add(self, frames: list[EncodedFrame], live: bool) -> list[Trajectory]:
        parts = []
        while frames:
            if len(self.window.frames) == self.window_length:
                self._close_window(is_cut=False)
            before = len(self.window.frames)
            new, frames = frames[: self.window_length - before], frames[self.window_length - before :]
            self.window.frames += new
            self._keep(new)
            if live and self.model.config.pose_causal:
                parts.append(self._in_world()[before:])
            elif live:  # a bidirectional head would look ahead, so it runs once for each frame
                parts += [self._in_world(before + number + 1)[-1:] for number in range(len(new))]
        return parts

    @_locked
    def cut(self) -> None:
        """Start a new segment, with a world of its own, at the next frame."""
        if self.window.frames:
            self._close_window(is_cut=True)

    @_locked
    def trajectory(self) -> Trajectory:
        """The whole path so far, as the offline pass gives it. A bidirectional head refines earlier poses in it."""
        if not self.count:
            raise ValueError("The stream has no frames yet; push some first.")
        latest = [self._in_world()[len(self._shared) :]] if self.window.frames else []
        return Trajectory.concatenate(self._finished + latest)

    @_locked
    def ask(self, questions: str | Sequence[str], max_new_tokens: int = MAX_NEW_TOKENS, **sampling: Any) -> Answers:
        """Answer from the frames so far, without encoding them again. The stream goes on as if nothing was asked.

        Past one window, it draws on one window's worth of evenly spread frames, which `frame_indices` names.
        """
        if not self.count:
            raise ValueError("The stream has no frames yet; push some first.")
        window = self.window
        if self._finished:
            frames = [self._kept[position] for position in uniform_indices(len(self._kept), self.window_length)]
            window = Window(self.model, self.processor, self.fit, window.start, frames)
        prompts = question_prompts(self.processor, window.outline(), questions, max_new_tokens)
        return window.answer(prompts, max_new_tokens, **sampling)

    def _in_world(self, count: int | None = None) -> Trajectory:
        own = self.window.poses(count)
        joined = join_window(self._shared, own.world_from_camera, self._has_steady_scale)
        return replace(own, world_from_camera=joined, segments=np.full(len(own), self.segment))

    def _close_window(self, is_cut: bool) -> None:
        old, poses = self.window, self._in_world()
        self._finished.append(poses[len(self._shared) :])
        shared = [] if is_cut else shared_frames(poses.world_from_camera, self._has_steady_scale)
        self.window = Window(self.model, self.processor, self.fit, old.start, (old.frames[row] for row in shared))
        self._shared = poses.world_from_camera[shared]
        self.segment += is_cut

    def _keep(self, frames: list[EncodedFrame]) -> None:
        """Keep the latest frame and every `_stride`-th. When they fill two windows, drop every other one."""
        for frame in frames:
            if (self.count - 1) % self._stride:
                self._kept.pop()
            if len(self._kept) == 2 * self.window_length:
                self._kept, self._stride = self._kept[::2], 2 * self._stride
            self._kept.append(frame)
            self.count += 1
