"""The frames that one pass of the model holds: their KV cache, their poses, and answers about them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, GenerationConfig

from ..modeling_cambrian_p.tokens import VideoOutline
from ..processing.clips import ClipMetadata
from ..processing.files.spelling import check_names
from ..processing.geometry.trajectory import Trajectory
from ..processing.processing_cambrian_p import CambrianPProcessor, Conversation
from ..processing.prompts import Prompt
from .answers import Answers
from .encoding import EncodedFrame, Model
from .prefix import VideoPrefix

ASK_OPTIONS = ("num_frames", "poses", "fit", "camera_tokens", "refine", "start", "end", "frame_rate")  # to suggest


def question_prompts(
    processor: CambrianPProcessor,
    video: VideoOutline,
    questions: str | Sequence[str],
    max_new_tokens: int,
    earlier: Conversation = (),
) -> list[Prompt]:
    """Each question follows the `earlier` turns, whose contents are text. The video opens the first user turn."""
    questions = [questions] if isinstance(questions, str) else list(questions)
    if not questions or not all(isinstance(question, str) and question.strip() for question in questions):
        raise ValueError("Give one or more questions, none of them empty.")
    if max_new_tokens < 1:
        raise ValueError(f"max_new_tokens must be 1 or more; got {max_new_tokens}.")
    prompts = []
    for question in questions:
        turns = [*earlier, {"role": "user", "content": question}]
        first = [turn["role"] for turn in turns].index("user")
        content = [{"type": "video", "video": video}, {"type": "text", "text": turns[first]["content"]}]
        turns[first] = {"role": "user", "content": content}
        prompts.append(processor.prompt(turns, add_generation_prompt=True))
    processor.check_length(max(prompts, key=len), max_new_tokens)
    return prompts


class Window:
    """Add to `frames` at any time. The language model runs on the new ones when poses or answers are asked for."""

    def __init__(
        self, model: Model, processor: CambrianPProcessor, fit: str, start: float, frames: Iterable[EncodedFrame] = ()
    ) -> None:
        """`start` is the time of the video's first frame."""
        self.model, self.processor, self.fit, self.start = model, processor, fit, start
        self.prefix, self.head_cache = VideoPrefix(model, processor), DynamicCache()
        self.frames, self.num_prefilled = list(frames), 0
        self.states: list[Tensor] = []  # the language model's output at each frame's camera token
        self.encodings: list[Tensor] = []  # the poses that a causal head has given so far

    @property
    def frame_indices(self) -> list[int]:
        return [frame.frame_index for frame in self.frames]

    def outline(self) -> VideoOutline:
        times = np.array([frame.timestamp for frame in self.frames]) - self.start
        grid = self.processor.layout.grid(self.frames[0].source_hw, self.fit)
        return VideoOutline("The stream", times, grid, camera_tokens=True)

    def prefill(self, prompt: Prompt | None = None) -> VideoPrefix:
        """Bring the KV cache up to date. A `prompt` about these frames says how their tokens are laid out."""
        if new := self.frames[self.num_prefilled :]:
            if prompt is None:
                content = [{"type": "video", "video": self.outline()}]
                prompt = self.processor.prompt([{"role": "user", "content": content}])
            if (states := self.prefix.extend(prompt, [frame.visual for frame in new])) is not None:
                self.states += states.unbind()
            self.num_prefilled = len(self.frames)
        return self.prefix

    def answer(self, prompts: list[Prompt], max_new_tokens: int, **sampling: Any) -> Answers:
        check_names(sampling, [*ASK_OPTIONS, "on_text", "stop", *GenerationConfig().to_dict()])
        return Answers(self.prefill(prompts[0]).answer(prompts, max_new_tokens, **sampling), self.frame_indices)

    def poses(self, count: int | None = None) -> Trajectory:
        """The poses of the first `count` frames, as if there were no others, in the window's own world."""
        self.prefill()
        head, frames = self.model.pose_head, self.frames[:count]
        if not self.model.config.pose_causal:
            encodings = head(torch.stack(self.states[:count])[None])[-1, 0]
        else:
            if new := self.states[len(self.encodings) :]:
                self.encodings += head(torch.stack(new)[None], cache=self.head_cache)[-1, 0].unbind()
            encodings = torch.stack(self.encodings[:count])
        indices, timestamps, sizes_hw, _ = zip(*frames, strict=True)
        layout = self.processor.layout
        views_hw = [layout.view_size(size_hw, self.fit) for size_hw in sizes_hw]
        metadata = ClipMetadata(np.array(indices), np.array(timestamps), np.array(sizes_hw), np.array(views_hw))
        return metadata.trajectory(encodings, self.model.config.is_metric)
