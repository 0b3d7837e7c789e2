"""The HTTP side: who may ask, the queue, and replies in OpenAI's shape."""

import asyncio
import json
import logging
import secrets
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from ..inference.facade import CambrianP
from ..processing.cancelling import cancellable
from ..processing.listening import is_loopback
from .chat import Chat, Job, Reply
from .completion import Completion, Outcome
from .limits import ServerSettings
from .schema import ChatRequest, Refusal

logger = logging.getLogger(__name__)


def build_api(model: CambrianP, name: str, settings: ServerSettings) -> FastAPI:
    """`name` is what clients see as the model's."""
    chat, model_thread = Chat(model, settings), ThreadPoolExecutor(1)
    places = threading.BoundedSemaphore(settings.max_queue)
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "cambrian-p"}

    async def admit(request: Request) -> None:
        if settings.api_key is not None:
            given = request.headers.get("authorization", "").removeprefix("Bearer ")
            if not secrets.compare_digest(given.encode("latin-1"), settings.api_key.encode()):
                raise Refusal(401, "The API key is missing or wrong.", "invalid_api_key")
        elif not is_loopback(request.url.hostname or ""):  # a web page could point a name of its own at this machine
            raise Refusal(403, "Without an API key, this server answers only as localhost.")

    api = FastAPI(dependencies=[Depends(admit)], openapi_url=None)

    @api.exception_handler(Refusal)
    @api.exception_handler(HTTPException)
    async def refuse(_: Request, error: Exception) -> Response:
        refusal = _as_refusal(error)
        return JSONResponse(refusal.body(), refusal.status, {"Retry-After": "1"} if refusal.status == 429 else None)

    @api.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @api.get("/v1/models/{wanted:path}")
    async def one_model(wanted: str) -> dict[str, Any]:
        if wanted != name:
            raise Refusal(404, f"This server runs {name} only.", "model_not_found")
        return card

    @api.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        if not places.acquire(blocking=False):
            raise Refusal(429, f"{settings.max_queue} requests are waiting already; try again.", "rate_limit_exceeded")
        with ExitStack() as held:
            held.callback(places.release)
            scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="cambrian-p-request-")))
            try:
                job = await _read_job(request, settings.max_body_mb, lambda parsed: chat.prepare(parsed, scratch))
            except Exception as error:  # so that every error has the shape that clients read
                raise _as_refusal(error) from None
            running = RunningJob(chat, job, model_thread, held.pop_all())
        completion = Completion(name, job)
        if job.request.stream:
            return _EventStream(completion.events(running.outcomes), running.cancel)
        return JSONResponse(completion.whole(await running.reply(until=request.receive)))

    return api


async def _read_job(request: Request, max_body_mb: int, prepare: Callable[[ChatRequest], Job]) -> Job:
    if "json" not in request.headers.get("content-type", "").partition(";")[0]:  # any web page can send other types
        raise Refusal(415, "Send the body as application/json.")
    too_large = Refusal(413, f"The body is over {max_body_mb} MB; send a shorter or smaller video.")
    if int(request.headers.get("content-length", 0)) > max_body_mb * 2**20:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_body_mb * 2**20:
            raise too_large

    def parse() -> Job:
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError):
            raise Refusal(400, "The body is not valid JSON.") from None
        return prepare(ChatRequest.parse(fields))

    return await run_in_threadpool(parse)


def _as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, f"{error.detail}; this server has /v1/chat/completions and /v1/models.")
    if isinstance(error, CancelledError | ClientDisconnect):
        return Refusal(499, "The client left.")
    if isinstance(error, ValueError | MemoryError):
        return Refusal(400, " ".join(str(error).split()))
    logger.error("A request failed.", exc_info=error)
    return Refusal(500, "The server failed on this request; its log has the cause.")


class RunningJob:
    """A job in the model's queue. `held` is released when it ends, or is cancelled while it waits."""

    def __init__(self, chat: Chat, job: Job, model_thread: ThreadPoolExecutor, held: ExitStack) -> None:
        self.outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
        self._cancelled, loop = threading.Event(), asyncio.get_running_loop()

        def send(outcome: Outcome) -> None:
            loop.call_soon_threadsafe(self.outcomes.put_nowait, outcome)

        def work() -> None:
            outcome: Outcome
            try:
                with held, cancellable(self._cancelled):
                    outcome = chat.run(job, send)
            except Exception as error:  # the server goes on, and the client is told
                outcome = _as_refusal(error)
            send(outcome)

        self._future, self._held = model_thread.submit(work), held

    def cancel(self) -> None:
        self._cancelled.set()
        if self._future.cancel():
            self._held.close()

    async def reply(self, until: Callable[[], Awaitable[object]]) -> Reply:
        """`until` ends when the client leaves."""
        watcher = asyncio.ensure_future(until())
        watcher.add_done_callback(lambda _: self.outcomes.put_nowait(_as_refusal(ClientDisconnect())))
        try:
            while isinstance(outcome := await self.outcomes.get(), str):
                pass
        finally:
            watcher.cancel()
            self.cancel()
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome


class _EventStream(StreamingResponse):
    """Calls `on_end` however it ends, even if the client left before the first event."""

    def __init__(self, events: AsyncIterator[str], on_end: Callable[[], None]) -> None:
        super().__init__(events, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})
        self.on_end = on_end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        leaving, sending = asyncio.ensure_future(receive()), asyncio.ensure_future(self.stream_response(send))
        try:
            await asyncio.wait([leaving, sending], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            sending.cancel()
            self.on_end()
