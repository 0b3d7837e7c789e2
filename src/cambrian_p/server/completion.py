"""A reply in OpenAI's shape: whole, or as a stream of events."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

from ..processing.geometry.formats.writing import to_json
from .chat import Job, Reply
from .schema import Refusal

Outcome = str | Reply | Refusal  # a piece of the answer, or how the job ended


class Completion:
    def __init__(self, model_name: str, job: Job) -> None:
        self.job = job
        self.head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model_name}

    def whole(self, reply: Reply) -> dict[str, Any]:
        choice = {"index": 0, "message": {"role": "assistant", "content": reply.answer}} | _finish(reply)
        return self.head | {"object": "chat.completion", "choices": [choice]} | self._usage(reply) | _path(reply)

    async def events(self, outcomes: asyncio.Queue[Outcome]) -> AsyncIterator[str]:
        """Any trajectory comes with the chunk that has the `finish_reason`."""

        def chunk(choice: dict[str, Any] | None, **more: Any) -> str:
            choices = [] if choice is None else [{"index": 0, "delta": {}, "finish_reason": None} | choice]
            return _event(self.head | {"object": "chat.completion.chunk", "choices": choices} | more)

        yield chunk({"delta": {"role": "assistant", "content": ""}})
        while isinstance(outcome := await outcomes.get(), str):
            yield chunk({"delta": {"content": outcome}})
        if isinstance(outcome, Refusal):
            yield _event(outcome.body())
            return
        yield chunk(_finish(outcome), **_path(outcome))
        if self.job.request.stream_options.include_usage:
            yield chunk(None, **self._usage(outcome))
        yield "data: [DONE]\n\n"

    def _usage(self, reply: Reply) -> dict[str, Any]:
        prompt, written = len(self.job.prompt), reply.answer.num_tokens
        return {"usage": {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}}


def _finish(reply: Reply) -> dict[str, str]:
    return {"finish_reason": "length" if reply.answer.is_cut_off else "stop"}


def _path(reply: Reply) -> dict[str, Any]:
    return {} if reply.trajectory is None else {"trajectory": to_json(reply.trajectory)}


def _event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"
