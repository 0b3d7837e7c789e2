"""The page's addresses: its own files, and what `static/page.js` asks of a visit."""

import io
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image

from ..inference.descriptions import known_wordings, model_limits
from ..processing.datasets.rooms.export import write_video
from ..processing.datasets.rooms.room import Room
from .visit import Visit, Workers
from .visits import Visits

EXAMPLES = ["Describe this place.", "Which way does the camera move?", "What is nearest to the camera at the end?"]
SAMPLE_SEED, PICTURE_SIDE, MAX_QUESTION_LENGTH = 2, 640, 4000
# Plotly compiles its shaders' code, and sets styles.
_NO_OTHER_HOSTS = "default-src 'self' data: blob:; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'"


def build_page(workers: Workers, visits: Visits, folder: Path, about: str, max_upload_mb: int) -> FastAPI:
    """`folder` gets the uploads. `about` says which model is running."""
    page, model = FastAPI(openapi_url=None), workers.model
    wordings = known_wordings(model.processor)

    def find_visit(visit_id: str) -> Visit:
        if (visit := visits.get(visit_id)) is None:
            raise HTTPException(404, "The program no longer has this video; add it again.")
        return visit

    found = Depends(find_visit)

    def open_visit(upload: Path, name: str) -> dict[str, str]:
        try:
            return {"id": visits.add(Visit(workers, upload, name))}
        except (ValueError, OSError) as error:
            shutil.rmtree(upload.parent)
            raise HTTPException(400, str(error)) from None

    @cache
    def sample_video() -> Path:
        seconds = 1.4 if wordings else 5  # a model that knows only the rooms' questions knows only their length
        write_video(Room("test", SAMPLE_SEED, (360, 480), seconds), path := folder / "sample.mp4")
        return path

    @page.middleware("http")
    async def restrict(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await respond(request)
        response.headers.update({"Content-Security-Policy": _NO_OTHER_HOSTS, "X-Content-Type-Options": "nosniff"})
        return response

    @page.get("/model")
    def describe_model() -> dict[str, Any]:
        limits = model_limits(model.model.config, model.processor, workers.num_frames)
        return {"about": about, "limits": limits, "examples": wordings[:3] or EXAMPLES, "max_upload_mb": max_upload_mb}

    # No other site can make a browser send PUT, DELETE or JSON here.
    @page.put("/visits")
    async def upload(request: Request, name: str) -> dict[str, str]:
        path = Path(tempfile.mkdtemp(dir=folder), "video")
        try:
            with path.open("wb") as file:
                async for chunk in request.stream():
                    if file.write(chunk) and file.tell() > max_upload_mb * 2**20:
                        raise HTTPException(413, f"{name} is over {max_upload_mb} MB; choose a shorter video.")
        except BaseException:
            shutil.rmtree(path.parent)
            raise
        return await run_in_threadpool(open_visit, path, name[:255])

    @page.put("/visits/sample")
    def sample() -> dict[str, str]:
        return open_visit(Path(shutil.copy(sample_video(), tempfile.mkdtemp(dir=folder))), "generated-room.mp4")

    @page.get("/visits/{visit_id}")
    def describe(visit: Visit = found) -> dict[str, Any]:
        return visit.describe()

    @page.delete("/visits/{visit_id}")
    def remove(visit_id: str) -> None:
        visits.remove(visit_id)

    @page.post("/visits/{visit_id}/ask")
    async def ask(
        question: Annotated[str, Body(embed=True, max_length=MAX_QUESTION_LENGTH)], visit: Visit = found
    ) -> None:
        visit.ask(question)

    @page.post("/visits/{visit_id}/{action}")
    async def act(
        action: Literal["stop-answer", "clear-chat", "stop-path", "find-path", "leave"], visit: Visit = found
    ) -> None:
        if action == "leave":
            visits.note_leaving(visit)
        elif action == "stop-answer":
            visit.stop_answer()
        elif action == "clear-chat":
            visit.clear_chat()
        elif action == "stop-path":
            visit.path_job.stop.set()
        elif not visit.path_job.is_active:
            visit.find_path()

    @page.get("/visits/{visit_id}/video")
    def video(visit: Visit = found) -> Response:
        return FileResponse(visit.upload, media_type="video/mp4")  # players go by the content

    @page.get("/visits/{visit_id}/frames/{index}")
    def frame(index: int, visit: Visit = found) -> Response:
        """For a video that the browser cannot play."""
        if not 0 <= index < len(visit.source):
            raise HTTPException(404, "The video has no such frame.")
        (image,), encoded = visit.source.read([index], lambda _, pixels: Image.fromarray(pixels)), io.BytesIO()
        image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
        image.save(encoded, "jpeg")
        return Response(encoded.getvalue(), media_type="image/jpeg")

    @page.get("/visits/{visit_id}/scene")
    def scene(visit: Visit = found) -> dict[str, Any]:
        return visit.scene

    @page.get("/visits/{visit_id}/path.{suffix}")
    def download(suffix: Literal["json", "tum"], visit: Visit = found) -> Response:
        if visit.trajectory is None:
            raise HTTPException(404, "The path has not been found yet.")
        visit.trajectory.save(file := visit.upload.with_name(f"path.{suffix}"))
        return FileResponse(file, filename=f"{Path(visit.source.name).stem}.{suffix}")

    @page.get("/plotly.min.js")
    def plotly() -> Response:
        return FileResponse(str(files("plotly") / "package_data" / "plotly.min.js"))

    page.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return page
