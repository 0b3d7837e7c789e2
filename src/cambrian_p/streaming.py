"""Poses for frames as they arrive, on video of any length, in flat memory (paper, Section A.4)."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import torch

from .defaults import MAX_NEW_TOKENS
from .memory import explaining_memory
from .processing.fitting import check_fit
from .processing.images import to_rgb
from .processing.joining import join_window, shared_frames
from .processing.sampling import uniform_indices
from .processing.trajectory import Trajectory
from .results import Answers
from .windows import EncodedFrame, Window, encode_frames, question_prompts

P = ParamSpec("P")
T = TypeVar("T")
Fitted = tuple[int, float, tuple[int, int], np.ndarray]  # a frame's index, time and source size, and its fitted pixels


def window_length(model: Any, processor: Any) -> int:
    return max(model.pose_window or model.config.trained_frames or processor.num_frames, 2)


def _in_turn(method: Callable[Concatenate["Stream", P], T]) -> Callable[Concatenate["Stream", P], T]:
    """Calls from several threads run one after another, since they share the stream's caches."""

    @wraps(method)
    def locked(stream: "Stream", /, *args: P.args, **kwargs: P.kwargs) -> T:
        explained = explaining_memory(
            stream.model, stream.processor, stream.window_length, "--window, or window in from_pretrained,"
        )
        with stream._turn, torch.inference_mode(), explained:
            return method(stream, *args, **kwargs)

    return locked


class Stream:
    """Owns its caches and positions, so several streams can share one model. `CambrianP.stream` describes it."""

    def __init__(self, model: Any, processor: Any, fit: str | None, fps: float, window: int | None) -> None:
        model.require_pose_head()
        self.model, self.processor, self.fps = model, processor, fps
        self.fit = check_fit(fit or processor.pose_fit)
        self.window_length = window_length(model, processor) if window is None else window
        if self.window_length < 2 or not fps > 0:
            raise ValueError(f"A stream needs a window of 2 or more frames and an fps above 0; got {window} and {fps}.")
        self._has_steady_scale = model.config.is_metric or model.config.has_steady_scale
        self.count, self.segment = 0, 0
        self.finished: list[Trajectory] = []  # the poses of closed windows, which no longer change
        self._layout, self._size_hw = processor.layout, (0, 0)
        self._window = Window(model, processor, self.fit, start=0)
        self._shared = np.zeros((0, 4, 4))  # the poses of the frames that this window took over from the last
        self._kept: list[EncodedFrame] = []  # every `_stride`-th frame, for questions
        self._stride = 1
        self._turn = threading.RLock()

    @_in_turn
    def push(self, frames: Any, timestamps: Any = None) -> Trajectory:
        """Add a frame, or a list or array of them. Returns their poses, each from the frames up to its own."""
        is_several = isinstance(frames, list | tuple) or getattr(frames, "ndim", 0) == 4
        images = [to_rgb(frame) for frame in (frames if is_several else [frames])]
        indices = range(self.count, self.count + len(images))
        times = np.divide(indices, self.fps) if timestamps is None else np.atleast_1d(timestamps).astype(float)
        if not images or len(times) != len(images):
            raise ValueError(f"Got {len(images)} frames and {len(times)} timestamps; push one or more, with one each.")
        if not np.isfinite(times).all() or (np.diff([*(f.timestamp for f in self._kept[-1:]), *times]) < 0).any():
            raise ValueError("Timestamps must be finite, and must not go back.")
        if not self.count:
            self.begin(images[0].shape[:2], times[0])
        fitted = [self.fit_frame(*frame) for frame in zip(indices, times.tolist(), images, strict=True)]
        return Trajectory.concatenate(self.add(fitted, live=True))

    def begin(self, source_hw: tuple[int, int], start: float) -> None:
        self._size_hw, self._window.start = self._layout.frame_hw(source_hw, self.fit), start

    def fit_frame(self, index: int, time: float, frame: np.ndarray) -> Fitted:
        """The part of `push` that any thread may do."""
        return index, time, frame.shape[:2], self._layout.fit(frame, self.fit, self._size_hw)

    @_in_turn
    def add(self, fitted: Sequence[Fitted], live: bool) -> list[Trajectory]:
        """The rest of `push`. Without `live` nothing is returned, and the model waits for a whole window."""
        encoded = encode_frames(self.model, self._layout, [frame[3] for frame in fitted])
        frames = [EncodedFrame(*frame[:3], *features) for frame, features in zip(fitted, encoded, strict=True)]
        parts = []
        while frames:
            if len(self._window.frames) == self.window_length:
                self._close_window(is_cut=False)
            before = len(self._window.frames)
            new, frames = frames[: self.window_length - before], frames[self.window_length - before :]
            self._window.frames += new
            self._keep(new)
            if live and self.model.config.pose_causal:
                parts.append(self._in_world()[before:])
            elif live:  # such a head would look ahead, so it runs once for each frame
                parts += [self._in_world(before + number + 1)[-1:] for number in range(len(new))]
        return parts

    @_in_turn
    def cut(self) -> None:
        """Start a new segment, with a world of its own, at the next frame."""
        if self._window.frames:
            self._close_window(is_cut=True)

    @_in_turn
    def trajectory(self) -> Trajectory:
        """The whole path so far, as the offline pass gives it. A bidirectional head refines earlier poses in it."""
        if not self.count:
            raise ValueError("The stream has no frames yet; push some first.")
        latest = [self._in_world()[len(self._shared) :]] if self._window.frames else []
        return Trajectory.concatenate(self.finished + latest)

    @_in_turn
    def ask(self, questions: str | Sequence[str], max_new_tokens: int = MAX_NEW_TOKENS, **sampling: Any) -> Answers:
        """Answer from the frames so far, without encoding them again. The stream goes on as if nothing was asked.

        Past one window, it draws on one window's worth of evenly spread frames, which `frame_indices` names.
        """
        if not self.count:
            raise ValueError("The stream has no frames yet; push some first.")
        window = self._window
        if self.finished:
            window = Window(self.model, self.processor, self.fit, window.start)
            window.frames = [self._kept[i] for i in uniform_indices(len(self._kept), self.window_length)]
        prompts = question_prompts(self.processor, window.clip(), questions, max_new_tokens)
        return Answers(window.answer(prompts, max_new_tokens, **sampling), [frame.index for frame in window.frames])

    def _in_world(self, count: int | None = None) -> Trajectory:
        own = self._window.poses(count)
        joined = join_window(self._shared, own.world_from_camera, self._has_steady_scale)
        return replace(own, world_from_camera=joined, segments=np.full(len(own), self.segment))

    def _close_window(self, is_cut: bool) -> None:
        old, poses = self._window, self._in_world()
        self.finished.append(poses[len(self._shared) :])
        shared = [] if is_cut else shared_frames(poses.world_from_camera, self._has_steady_scale)
        self._window = Window(self.model, self.processor, self.fit, old.start)
        self._window.frames = [old.frames[position] for position in shared]
        self._shared = poses.world_from_camera[shared]
        self.segment += is_cut

    def _keep(self, frames: list[EncodedFrame]) -> None:
        """Keep the latest frame and every `_stride`-th. When they fill two windows, every other one goes."""
        for frame in frames:
            if (self.count - 1) % self._stride:
                self._kept.pop()
            if len(self._kept) == 2 * self.window_length:
                self._kept, self._stride = self._kept[::2], 2 * self._stride
            self._kept.append(frame)
            self.count += 1
