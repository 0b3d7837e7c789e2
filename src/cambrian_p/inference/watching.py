"""A video that is encoded once, for any number of questions and for its path."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..processing.clips import Clip
from ..processing.geometry.trajectory import Trajectory
from ..processing.processing_cambrian_p import CambrianPProcessor
from ..processing.prompts import Prompt
from .defaults import MAX_NEW_TOKENS
from .encoding import EncodedFrame, Model, encode_clip
from .memory import FRAMES_OPTION, explaining_memory
from .streaming import Stream
from .windows import Answers, Window, question_prompts


class WatchedVideo:
    """Threads that ask at once take turns."""

    def __init__(self, model: Model, processor: CambrianPProcessor, clip: Clip) -> None:
        self.model, self.processor, self.clip = model, processor, clip
        self._encoded: list[EncodedFrame] = []  # those of the clip's frames that `path` has already met
        self._lock = threading.Lock()

    @cached_property
    def window(self) -> Window:
        frames = encode_clip(self.model, self.processor.layout, self.clip, self._encoded)
        return Window(self.model, self.processor, self.clip.fit, self.clip.source.timestamps[0], frames)

    def prompts(self, questions: str | Sequence[str], max_new_tokens: int) -> list[Prompt]:
        return question_prompts(self.processor, self.clip.outline(self.processor.layout), questions, max_new_tokens)

    def ask(self, questions: str | Sequence[str], max_new_tokens: int = MAX_NEW_TOKENS, **sampling: Any) -> Answers:
        prompts = self.prompts(questions, max_new_tokens)
        with self._lock, explaining_memory(self.model, self.processor, len(self.clip.indices), FRAMES_OPTION):
            return self.window.answer(prompts, max_new_tokens, **sampling)

    def path(self, stream: Stream, indices: np.ndarray, cuts: bool) -> Trajectory:
        """The poses that a new `stream` gives these frames. Later questions reuse whatever of its work they can."""
        wanted = set(self.clip.indices.tolist()) if stream.fit == self.clip.fit else set()

        def keep(frames: list[EncodedFrame]) -> None:
            self._encoded += [frame for frame in frames if frame.frame_index in wanted]

        parts = list(stream.follow(self.clip.source, indices, live=False, cuts=cuts, on_frames=keep))
        if wanted and stream.window.frame_indices == self.clip.indices.tolist():
            self.window = stream.window
        return Trajectory.concatenate(parts)
