"""Model and processor together, for people who want results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import torch

from .defaults import ASK_MODEL, MAX_NEW_TOKENS
from .loading import load
from .modeling_cambrian_p.prefix import VideoPrefix
from .processing.clips import Clip
from .processing.processing_cambrian_p import CambrianPProcessor, to_trajectory
from .processing.prompts import Prompt
from .processing.trajectory import Trajectory


@dataclass(frozen=True)
class Answers(Sequence[str]):
    """One answer for each question. It can be used as a list of them."""

    answers: list[str]
    trajectory: Trajectory | None = None

    def __len__(self) -> int:
        return len(self.answers)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        return self.answers[index]

    def __str__(self) -> str:
        return "\n".join(self.answers)


class CambrianP:
    def __init__(self, model: Any, processor: CambrianPProcessor) -> None:
        self.model, self.processor = model.eval(), processor

    @classmethod
    def from_pretrained(
        cls, name: str | Path = ASK_MODEL, dtype: Any = "auto", device: Any = None, **kwargs: Any
    ) -> "CambrianP":
        """Load a Cambrian-P checkpoint or a stock backbone, on a GPU if there is one."""
        return cls(*load(name, dtype, device, **kwargs))

    def ask(
        self,
        video: Any,
        questions: str | Sequence[str],
        num_frames: int | None = None,
        max_new_tokens: int = MAX_NEW_TOKENS,
        poses: bool = False,
        fit: str | None = None,
        camera_tokens: bool | None = None,
        **sampling: Any,
    ) -> Answers:
        """Answer each question on its own. The video is decoded and encoded once.

        Args:
            poses: Also give the `trajectory`, from the same pass.
            sampling: `generate()`'s settings for choosing tokens. Without any, decoding is greedy.
        """
        questions = [questions] if isinstance(questions, str) else list(questions)
        if not questions or not all(isinstance(question, str) and question.strip() for question in questions):
            raise ValueError("Give one or more questions, none of them empty.")
        if max_new_tokens < 1:
            raise ValueError(f"max_new_tokens must be 1 or more; got {max_new_tokens}.")
        if poses:
            self.model.require_pose_head()
        clip = self.processor.clip(video, num_frames, fit=fit, camera_tokens=True if poses else camera_tokens)
        prompts = [self._prompt(clip, question) for question in questions]
        self.processor.check_length(max(prompts, key=len), max_new_tokens)
        prefix, trajectory = self._watch(prompts[0], poses)
        endings = [torch.from_numpy(prompt.input_ids[len(prefix) :]) for prompt in prompts]
        tokens = prefix.answer(endings, max_new_tokens, **sampling)
        return Answers(
            [self.processor.tokenizer.decode(t, skip_special_tokens=True).strip() for t in tokens], trajectory
        )

    def poses(self, video: Any, num_frames: int | None = None, fit: str | None = None) -> Trajectory:
        """The camera's path through evenly spread frames."""
        self.model.require_pose_head()
        clip = self.processor.clip(video, num_frames, fit=fit or self.processor.pose_fit, camera_tokens=True)
        trajectory = self._watch(self._prompt(clip, ""), poses=True)[1]
        assert trajectory is not None
        return trajectory

    def _prompt(self, clip: Clip, question: str) -> Prompt:
        content = [{"type": "video", "video": clip}, {"type": "text", "text": question}]
        return self.processor.prompt([{"role": "user", "content": content}], add_generation_prompt=True)

    @torch.inference_mode()
    def _watch(self, prompt: Prompt, poses: bool) -> tuple[VideoPrefix, Trajectory | None]:
        prompt = prompt.cut(prompt.media_end)
        pixels, metadata = self.processor.pixels(prompt.media[0])
        pixels = {key: value.to(self.model.device) for key, value in pixels.items()}
        prefix = VideoPrefix(self.model)
        tokens = torch.from_numpy(prompt.input_ids), torch.from_numpy(prompt.token_types)
        states = prefix.extend(*tokens, self.model.encode(**pixels), pixels.get("image_grid_thw"))
        if not poses:
            return prefix, None
        assert states is not None and metadata is not None
        return prefix, to_trajectory(self.model.pose_head(states[None])[-1, 0], metadata, self.model.config.is_metric)
