"""What the server refuses. Gradio alone would also fetch addresses for a visitor, and serve its shared folders."""

from pathlib import Path

from gradio_client.utils import is_file_obj, traverse
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_API = "/gradio_api/"
_NEEDED = ("app_id", "cancel", "heartbeat", "info", "queue", "startup-events", "upload", "upload_progress")
_NO_OTHER_HOSTS = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
_MAX_EVENT_BYTES = 100_000


class Guard:
    """ASGI middleware. `folder` holds the uploads and downloads, and nothing else."""

    def __init__(self, app: ASGIApp, folder: Path) -> None:
        self.app, self.folder = app, folder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        is_event = scope["path"].startswith(f"{_API}queue/join")
        if not self._is_needed(scope["path"]) or (is_event and not await self._names_only_uploads(request)):
            return await PlainTextResponse("This page does not serve that.", 403)(scope, receive, send)
        read = [{"type": "http.request", "body": await request.body()}] if is_event else []

        async def receive_again() -> Message:
            return read.pop() if read else await receive()

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _NO_OTHER_HOSTS
            await send(message)

        await self.app(scope, receive_again, send_with_policy)

    def _is_needed(self, path: str) -> bool:
        if path.startswith(f"{_API}file="):
            return self._is_ours(path.partition("=")[2])
        return not path.startswith(_API) or path.removeprefix(_API).partition("/")[0] in _NEEDED

    def _is_ours(self, file: str) -> bool:
        return Path(file).is_absolute() and "\0" not in file and Path(file).resolve().is_relative_to(self.folder)

    async def _names_only_uploads(self, request: Request) -> bool:
        if not 0 < int(request.headers.get("content-length", 0)) <= _MAX_EVENT_BYTES:
            return False
        files: list[str] = []
        traverse(await request.json(), lambda file: files.append(file["path"]), is_file_obj)
        return all(map(self._is_ours, files))
