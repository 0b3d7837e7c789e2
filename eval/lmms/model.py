"""Our model as lmms-eval calls it. Questions about one video share one pass over it."""

from pathlib import Path
from typing import Any, NoReturn

import torch
from accelerate import Accelerator
from lmms_eval.api.instance import Instance
from lmms_eval.api.model import lmms
from tqdm import tqdm

from ...inference.batch.log import AnswerLog
from ...inference.defaults import ASK_MODEL
from ...inference.facade import CambrianP
from ..qa.answering import Protocol, answer_group

DEFAULT_TOKENS = 1024  # the authors', for tasks that set none


class CambrianPForLmms(lmms):
    """Takes `--model_args pretrained=NAME,num_frames=N,fit=F,camera_tokens=B,dtype=D`."""

    is_simple = True

    def __init__(
        self,
        pretrained: str | CambrianP = ASK_MODEL,
        num_frames: int | None = None,
        fit: str | None = None,
        camera_tokens: bool = True,
        dtype: str = "auto",
        device: str | None = None,
        max_new_tokens: int | None = None,
        log: AnswerLog | None = None,
        batch_size: object = None,  # lmms-eval always passes these two
        max_batch_size: object = None,
    ) -> None:
        super().__init__()
        self.accelerator = Accelerator(cpu=device == "cpu" or not torch.accelerator.is_available())
        self._rank, self._world_size = self.accelerator.process_index, self.accelerator.num_processes
        self.device = self.accelerator.device
        if not isinstance(pretrained, CambrianP):
            pretrained = CambrianP.from_pretrained(pretrained, dtype, self.device if self._world_size > 1 else device)
        self.facade, self.max_new_tokens, self.log = pretrained, max_new_tokens, log
        self.protocol = Protocol.of(pretrained.processor, num_frames, fit, camera_tokens)

    def generate_until(self, requests: list[Instance]) -> list[str]:
        answers = dict(self.log.read()) if self.log else {}
        keys, by_video = [], {}  # type: ignore[var-annotated]

        def answer(rows: dict[str, dict[str, Any]], tokens: int) -> None:
            new = dict(zip(rows, answer_group(self.facade, list(rows.values()), self.protocol, tokens), strict=True))
            answers.update(new)
            if self.log:
                self.log.add(new)

        for request in tqdm(requests, unit="question", leave=False, disable=None):
            prompt, settings, doc_to_visual, doc_id, task, split = request.args
            tokens = self.max_new_tokens or settings.get("max_new_tokens", DEFAULT_TOKENS)
            row = _row(prompt, doc_to_visual(self.task_dict[task][split][doc_id]) or [])
            name = f"{task} {doc_id} {prompt}"
            keys.append(key := self.log.key(f"{name} {self.log.describe(row)}", tokens) if self.log else name)
            if key in answers:
                continue
            if "video" in row and "images" not in row:
                by_video.setdefault((row["video"], tokens), {})[key] = row
            else:  # at once, so that only one question's pictures are in memory
                answer({key: row}, tokens)
        for (_, tokens), rows in tqdm(by_video.items(), unit="video", leave=False, disable=None):
            answer(rows, tokens)
        return [answers[key] for key in keys]

    def loglikelihood(self, requests: list[Instance]) -> NoReturn:
        raise NotImplementedError("cambrian_p runs generate_until tasks only.")

    def generate_until_multi_round(self, requests: list[Instance]) -> NoReturn:
        raise NotImplementedError("cambrian_p runs generate_until tasks only.")


def _row(prompt: str, visuals: list[Any]) -> dict[str, Any]:
    videos = [str(item) for item in visuals if isinstance(item, str | Path)]
    images = [item for item in visuals if not isinstance(item, str | Path)]
    if len(videos) > 1:
        raise ValueError(f"A question has {len(videos)} videos, and cambrian_p takes one; choose a single-video task.")
    content: list[str | None] = [None] * len(visuals) + [prompt]
    if images and not videos and prompt.count("<image>") == len(images):  # the task has placed them itself
        content = [item for part in prompt.split("<image>") for item in (None, part)][1:]
    media = ({"video": videos[0]} if videos else {}) | ({"images": images} if images else {})
    return media | {"messages": [{"role": "user", "content": content}]}
