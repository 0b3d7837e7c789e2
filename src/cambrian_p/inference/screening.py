"""A video model's yes or no to each of the pseudo-pose pipeline's questions."""

import torch

from ..processing.annotation.questions import QUESTIONS
from ..processing.video.sources import FrameSource
from .facade import CambrianP


class Screener:
    def __init__(self, model: CambrianP, num_frames: int) -> None:
        self.processor, self.watch, self.num_frames = model.processor, model.watch, num_frames
        if self.processor.known_questions:
            raise ValueError("This model knows only its own questions, so it cannot screen clips")
        self.yes, self.no = map(self._first_tokens, ("yes", "no"))

    def _first_tokens(self, word: str) -> list[int]:
        """Chat templates differ in whether an answer starts with a space, and models in its letter case."""
        forms = (space + cased for space in ("", " ") for cased in (word, word.title()))
        tokens = (self.processor.tokenizer.encode(form, add_special_tokens=False) for form in forms)
        return sorted({ids[0] for ids in tokens if self.processor.tokenizer.decode(ids[:1]).strip()})

    def __call__(self, source: FrameSource) -> dict[str, float]:
        """For each question, the probability of yes against no. The frames go through the model once."""
        watched = self.watch(source, self.num_frames)
        prompts = watched.prompts(list(QUESTIONS.values()), max_new_tokens=1)
        prefix, scores = watched.window.prefill(prompts[0]), {}
        for name, prompt in zip(QUESTIONS, prompts, strict=True):
            logits = prefix.next_logits(prompt).float()
            scores[name] = round(torch.sigmoid(logits[self.yes].logsumexp(0) - logits[self.no].logsumexp(0)).item(), 4)
        return scores
