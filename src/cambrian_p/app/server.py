"""Serving the page. Each of Gradio's settings that matters is given, or its environment variables could change it."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from ..inference.facade import CambrianP
from .guard import Guard
from .page import build_page

LOOPBACK = "127.0.0.1"
KEPT_VISITS = 32  # each holds a video's cache, on the model's device


@contextmanager
def serving(
    model: CambrianP,
    name: str,
    num_frames: int | None,
    max_upload_mb: int,
    host: str = LOOPBACK,
    port: int | None = None,
) -> Iterator[gr.Blocks]:
    """The running page. Uploads go to a folder that only this user can read, which is deleted at the end."""
    with tempfile.TemporaryDirectory(prefix="cambrian-p-app-") as temporary:
        folder = Path(temporary).resolve()
        os.environ["GRADIO_TEMP_DIR"] = str(folder)  # it has no argument for this
        page = build_page(model, name, num_frames, max_upload_mb)
        # Another site could otherwise reach a local page, by pointing a name of its own at this machine.
        names = [LOOPBACK, "localhost"] if host == LOOPBACK else ["*"]
        try:
            page.launch(
                server_name=host,
                server_port=port,
                share=False,
                max_file_size=max_upload_mb * 2**20,
                state_session_capacity=KEPT_VISITS,
                app_kwargs={"middleware": [Middleware(TrustedHostMiddleware, names), Middleware(Guard, folder)]},
                head_paths=Path(__file__).with_name("names.html"),
                enable_monitoring=False,
                footer_links=[],
                mcp_server=False,
                num_workers=0,
                run_history=False,
                ssr_mode=False,
                prevent_thread_lock=True,
                quiet=True,
            )
            yield page
        finally:
            page.close(verbose=False)


def serve(model: CambrianP, name: str, **options: Any) -> None:
    """`serving`, until the process is told to stop."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` deletes the uploads too
    with suppress(KeyboardInterrupt), serving(model, name, **options) as page:
        print(page.local_url, flush=True)
        print("Open that address in a browser. Ctrl+C stops the page, and deletes the uploads.", file=sys.stderr)
        page.server.thread.join()
