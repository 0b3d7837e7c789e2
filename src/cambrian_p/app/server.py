"""Running the page."""

import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware

from ..inference.defaults import ASK_MODEL, SMALL_MODEL, public_name
from ..inference.facade import CambrianP
from ..processing.listening import LOOPBACK, address_of, listen
from .page import build_page
from .visit import Workers
from .visits import Visits

USUAL_PORTS = range(7860, 7960)
LAPTOP_FRAMES = 8  # the small model takes about a second for each on a CPU
_TIDY_SECONDS = 60


def serve(
    name: str | None,
    options: dict[str, Any],
    num_frames: int | None,
    max_upload_mb: int,
    host: str = LOOPBACK,
    port: int | None = None,
) -> None:
    """Load a model and show the page, until the process is told to stop. `options` go to `from_pretrained`."""
    reason = ""
    if name is None:
        has_gpu = torch.cuda.is_available() and options.get("device") != "cpu"
        name = ASK_MODEL if has_gpu else SMALL_MODEL
        if not has_gpu:
            num_frames, reason = num_frames or LAPTOP_FRAMES, ", a small model, since there is no NVIDIA GPU to use"
    about = f"Running {public_name(name)}{reason}."
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` deletes the uploads too
    with suppress(KeyboardInterrupt), listen(host, USUAL_PORTS if port is None else [port]) as listener:
        print(about, file=sys.stderr)
        model = CambrianP.from_pretrained(name, num_frames=num_frames, **options)
        with serving(model, about, num_frames, max_upload_mb, listener) as visits:
            print(f"{address_of(listener)}/", flush=True)
            print("Open that address in a browser. Ctrl+C stops the page, and deletes the uploads.", file=sys.stderr)
            while True:
                time.sleep(_TIDY_SECONDS)
                visits.tidy()


@contextmanager
def serving(
    model: CambrianP, about: str, num_frames: int | None, max_upload_mb: int, listener: socket.socket
) -> Iterator[Visits]:
    """The running page. Uploads go to a folder that only this user can read, which is deleted at the end."""
    visits, workers = Visits(), Workers(model, num_frames)
    with tempfile.TemporaryDirectory(prefix="cambrian-p-app-", ignore_cleanup_errors=True) as folder:
        page = build_page(workers, visits, Path(folder), about, max_upload_mb)
        if listener.getsockname()[0] == LOOPBACK:  # another site could point a name of its own at this machine
            page.add_middleware(TrustedHostMiddleware, [LOOPBACK, "localhost"])
        server = uvicorn.Server(uvicorn.Config(page, log_level="warning", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield visits
        finally:
            server.should_exit = True
            thread.join()
            visits.tidy(kept=0)
            workers.answers.shutdown()
            workers.paths.shutdown()
