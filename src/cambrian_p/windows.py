"""Frames that one pass of the model can hold: their tokens, their cache, their poses, and answers about them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, GenerationConfig

from .defaults import MAX_NEW_TOKENS
from .memory import FRAMES_OPTION, explaining_memory
from .modeling_cambrian_p.prefix import VideoPrefix
from .processing.clips import Clip, ClipMetadata
from .processing.frames import FrameSource
from .processing.processing_cambrian_p import to_trajectory
from .processing.prompts import Prompt
from .processing.spelling import check_names
from .processing.trajectory import Trajectory
from .results import Answers

ASK_OPTIONS = ("num_frames", "poses", "fit", "camera_tokens", "refine", "start", "end", "frame_rate")  # to suggest


@dataclass(frozen=True)
class EncodedFrame:
    index: int
    timestamp: float
    source_hw: tuple[int, int]
    features: Tensor
    grid: Tensor | None  # Qwen-VL's image_grid_thw


def encode_frames(model: Any, layout: Any, fitted: Any) -> list[tuple[Tensor, Tensor | None]]:
    """Each frame's features and grid. They are copies, so that keeping one does not keep the others."""
    pixels = layout.frame_pixels(torch.from_numpy(np.asarray(fitted)).permute(0, 3, 1, 2))
    pixels = {key: value.to(model.device) for key, value in pixels.items()}
    grids = pixels["image_grid_thw"].split(1) if "image_grid_thw" in pixels else [None] * len(fitted)
    return [(one.clone(), grid) for one, grid in zip(model.encode(**pixels).chunk(len(fitted)), grids, strict=True)]


def question_prompt(processor: Any, clip: Clip, question: str) -> Prompt:
    content = [{"type": "video", "video": clip}, {"type": "text", "text": question}]
    return processor.prompt([{"role": "user", "content": content}], add_generation_prompt=True)


def question_prompts(processor: Any, clip: Clip, questions: str | Sequence[str], max_new_tokens: int) -> list[Prompt]:
    questions = [questions] if isinstance(questions, str) else list(questions)
    if not questions or not all(isinstance(question, str) and question.strip() for question in questions):
        raise ValueError("Give one or more questions, none of them empty.")
    if max_new_tokens < 1:
        raise ValueError(f"max_new_tokens must be 1 or more; got {max_new_tokens}.")
    prompts = [question_prompt(processor, clip, question) for question in questions]
    processor.check_length(max(prompts, key=len), max_new_tokens)
    return prompts


class _Seen(FrameSource):
    """Stands for frames whose pixels are gone, so that the processor can lay out their tokens."""

    name = "The stream"

    def __init__(self, start: float, frames: Sequence[EncodedFrame]) -> None:
        self.timestamps, self.size_hw = np.array([start, *(frame.timestamp for frame in frames)]), frames[0].source_hw


class Window:
    """`start` is the time of the video's first frame."""

    def __init__(self, model: Any, processor: Any, fit: str, start: float) -> None:
        self.model, self.processor, self.fit, self.start = model, processor, fit, start
        self.prefix, self.head_cache = VideoPrefix(model), DynamicCache()
        self.frames: list[EncodedFrame] = []
        self.states: list[Tensor] = []  # at the camera tokens, one for each frame that the language model has seen
        self.encodings: list[Tensor] = []  # a causal head's, so far

    def clip(self) -> Clip:
        return Clip(_Seen(self.start, self.frames), np.arange(len(self.frames)) + 1, self.fit, camera_tokens=True)

    def watch(self, prompt: Prompt | None = None) -> None:
        """Run the language model on the frames that were added since the last call."""
        if not (new := self.frames[len(self.states) :]):
            return
        prompt = prompt or question_prompt(self.processor, self.clip(), "")
        ids, types = (
            torch.from_numpy(x[len(self.prefix) : prompt.media_end]) for x in (prompt.input_ids, prompt.token_types)
        )
        grids = None if new[0].grid is None else torch.cat([frame.grid for frame in new if frame.grid is not None])
        states = self.prefix.extend(ids, types, torch.cat([frame.features for frame in new]), grids)
        self.states += [torch.zeros(0)] * len(new) if states is None else states.unbind()

    def answer(self, prompts: list[Prompt], max_new_tokens: int, **sampling: Any) -> list[str]:
        check_names(sampling, [*ASK_OPTIONS, *GenerationConfig().to_dict()])
        self.watch(prompts[0])
        endings = [torch.from_numpy(prompt.input_ids[len(self.prefix) :]) for prompt in prompts]
        answers = self.prefix.answer(endings, max_new_tokens, **sampling)
        return [self.processor.tokenizer.decode(tokens, skip_special_tokens=True).strip() for tokens in answers]

    def poses(self, count: int | None = None) -> Trajectory:
        """Of the first `count` frames, as if there were no others, in the window's own world."""
        self.watch()
        head, frames = self.model.pose_head, self.frames[:count]
        if not self.model.config.pose_causal:
            encodings = head(torch.stack(self.states[:count])[None])[-1, 0]
        else:
            if new := self.states[len(self.encodings) :]:
                self.encodings += head(torch.stack(new)[None], cache=self.head_cache)[-1, 0].unbind()
            encodings = torch.stack(self.encodings[:count])
        layout = self.processor.layout
        metadata = ClipMetadata(
            np.array([frame.index for frame in frames]),
            np.array([frame.timestamp for frame in frames]),
            np.array([frame.source_hw for frame in frames]),
            np.array([layout.view_size(frame.source_hw, self.fit) for frame in frames]),
        )
        return to_trajectory(encodings, metadata, self.model.config.is_metric)


class WatchedVideo:
    """One clip in one window, which later questions share. Threads that ask at once take turns."""

    def __init__(self, model: Any, processor: Any, clip: Clip) -> None:
        self.model, self.processor, self.clip = model, processor, clip
        self._turn = threading.Lock()

    @cached_property
    def window(self) -> Window:
        clip, layout = self.clip, self.processor.layout
        frames, metadata = clip.load(layout)
        encoded = encode_frames(self.model, layout, frames.permute(0, 2, 3, 1).numpy())
        facts = zip(
            clip.indices.tolist(), metadata.timestamps.tolist(), metadata.size_hw.tolist(), encoded, strict=True
        )
        window = Window(self.model, self.processor, clip.fit, clip.source.timestamps[0])
        window.frames = [EncodedFrame(index, time, tuple(size), *features) for index, time, size, features in facts]
        return window

    @torch.inference_mode()
    def ask(self, questions: str | Sequence[str], max_new_tokens: int = MAX_NEW_TOKENS, **sampling: Any) -> Answers:
        prompts = question_prompts(self.processor, self.clip, questions, max_new_tokens)
        with self._turn, explaining_memory(self.model, self.processor, len(self.clip.indices), FRAMES_OPTION):
            return Answers(self.window.answer(prompts, max_new_tokens, **sampling), self.clip.indices.tolist())
