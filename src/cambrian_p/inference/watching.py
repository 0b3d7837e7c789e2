"""A video that is encoded once, for any number of questions and for its path."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..processing.clips import Clip
from ..processing.geometry.trajectory import Trajectory
from ..processing.processing_cambrian_p import CambrianPProcessor, Conversation
from ..processing.prompts import Prompt
from .answers import Answer, Answers, OnText
from .defaults import MAX_NEW_TOKENS
from .encoding import EncodedFrame, Model, encode_clip
from .memory import FRAMES_OPTION, explaining_memory
from .streaming import Stream
from .windows import Window, question_prompts


class WatchedVideo:
    """`ask` answers each question on its own, and `chat` holds a conversation. Threads that call at once take turns."""

    def __init__(self, model: Model, processor: CambrianPProcessor, clip: Clip, system: str | None = None) -> None:
        self.model, self.processor, self.clip = model, processor, clip
        self.history: list[dict[str, str]] = []  # `chat`'s turns, each with its `role` and `content`
        self._opening = [{"role": "system", "content": system}] if system else []
        self._encoded: list[EncodedFrame] = []  # those of the clip's frames that `path` has already met
        self._lock = threading.RLock()

    @cached_property
    def window(self) -> Window:
        frames = encode_clip(self.model, self.processor.layout, self.clip, self._encoded)
        return Window(self.model, self.processor, self.clip.fit, self.clip.source.timestamps[0], frames)

    def prompts(self, questions: str | Sequence[str], max_new_tokens: int, history: Conversation = ()) -> list[Prompt]:
        video = self.clip.outline(self.processor.layout)
        return question_prompts(self.processor, video, questions, max_new_tokens, [*self._opening, *history])

    def ask(
        self,
        questions: str | Sequence[str],
        max_new_tokens: int = MAX_NEW_TOKENS,
        on_text: OnText | None = None,
        **sampling: Any,
    ) -> Answers:
        """`on_text(position, piece)` gets the answers as they are written."""
        return self._answer(self.prompts(questions, max_new_tokens), max_new_tokens, on_text, **sampling)

    def chat(
        self,
        message: str,
        max_new_tokens: int = MAX_NEW_TOKENS,
        on_text: Callable[[str], object] | None = None,
        **sampling: Any,
    ) -> Answer:
        """The reply to the next turn, which `on_text(piece)` gets as it is written. Only a finished turn is kept."""
        with self._lock:
            prompts = self.prompts([message], max_new_tokens, self.history)
            on_piece: OnText | None = None if on_text is None else lambda _, piece: on_text(piece)
            (reply,) = self._answer(prompts, max_new_tokens, on_piece, **sampling)
            self.history += [{"role": "user", "content": message}, {"role": "assistant", "content": reply}]
            return reply

    def _answer(self, prompts: list[Prompt], max_new_tokens: int, on_text: OnText | None, **sampling: Any) -> Answers:
        with self._lock, explaining_memory(self.model, self.processor, len(self.clip.indices), FRAMES_OPTION):
            return self.window.answer(prompts, max_new_tokens, on_text=on_text, **sampling)

    def path(self, stream: Stream, indices: np.ndarray, cuts: bool) -> Trajectory:
        """The poses that a new `stream` gives these frames. Later questions reuse whatever of its work they can."""
        wanted = set(self.clip.indices.tolist()) if stream.fit == self.clip.fit else set()

        def keep(frames: list[EncodedFrame]) -> None:
            self._encoded += [frame for frame in frames if frame.frame_index in wanted]

        parts = list(stream.follow(self.clip.source, indices, live=False, cuts=cuts, on_frames=keep))
        if wanted and not self._opening and stream.window.frame_indices == self.clip.indices.tolist():
            self.window = stream.window
        return Trajectory.concatenate(parts)
