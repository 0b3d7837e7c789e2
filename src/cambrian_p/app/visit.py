"""What the page keeps and computes for one video. It all lives here, so a browser can lose its connection or reload."""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..inference.facade import CambrianP
from ..processing.cancelling import cancellable, check_cancelled
from ..processing.geometry.trajectory import Trajectory
from ..processing.video.decoding import open_upload
from .scene import describe_scene

ANSWER_TOKENS = 512
MAX_PIXELS = 8192 * 4320
logger = logging.getLogger(__name__)


class Workers:
    """Answers and paths wait in separate queues, since refining takes long and hardly uses the model."""

    def __init__(self, model: CambrianP, num_frames: int | None) -> None:
        self.model, self.num_frames, self.model_lock = model, num_frames, threading.Lock()
        self.answers, self.paths = ThreadPoolExecutor(1), ThreadPoolExecutor(1)


@dataclass
class Job:
    """`status` is waiting, running, done, stopped or failed."""

    status: str = "waiting"
    error: str | None = None
    stop: threading.Event = field(default_factory=threading.Event)

    @property
    def is_active(self) -> bool:
        return self.status in ("waiting", "running") and not self.stop.is_set()

    def run(self, work: Callable[[], None]) -> None:
        self.status = "running"
        try:
            with cancellable(self.stop):
                check_cancelled()
                work()
            self.status = "done"
        except CancelledError:
            self.status = "stopped"
        except (ValueError, OSError, MemoryError) as error:
            self.status, self.error = "failed", str(error)
        except Exception:  # the page must not wait for ever
            logger.exception("A job failed.")
            self.status, self.error = "failed", "The program failed; its terminal has the cause."

    def describe(self) -> dict[str, Any]:
        is_stopping = self.stop.is_set() and self.status in ("waiting", "running")
        return {"status": "stopped" if is_stopping else self.status, "error": self.error}


@dataclass
class Exchange:
    question: str
    answer: str = ""
    is_cut_off: bool = False


class Visit:
    """Owns the folder that `upload` is in. It starts on the path at once."""

    def __init__(self, workers: Workers, upload: Path, name: str) -> None:
        self.workers, self.upload, self.source = workers, upload, open_upload(upload, name, MAX_PIXELS)
        self.watched = workers.model.watch(self.source, workers.num_frames)
        self.chat: list[tuple[Exchange, Job]] = []
        self.trajectory: Trajectory | None = None
        self.scene: dict[str, Any] = {}
        self.last_seen = time.monotonic()
        self.find_path()

    def find_path(self) -> None:
        def work() -> None:
            model = self.workers.model.pose_model
            with self.workers.model_lock:
                rough_path = model.rough_path(self.source)
            found = model.reconstruct(self.source, progress=partial(setattr, self, "progress"), path=rough_path)
            self.trajectory, self.scene = found.trajectory(), describe_scene(found)

        self.path_job, self.progress = Job(), 0.0
        self.workers.paths.submit(self.path_job.run, work)

    def ask(self, question: str) -> None:
        """Does nothing while an answer is being written, so that a double click asks once."""
        if any(job.is_active for _, job in self.chat):
            return
        exchange, job = Exchange(question.strip()), Job()

        def add_text(piece: str) -> None:
            exchange.answer += piece

        def work() -> None:
            with self.workers.model_lock:
                exchange.is_cut_off = self.watched.chat(exchange.question, ANSWER_TOKENS, add_text).is_cut_off

        self.chat.append((exchange, job))
        self.workers.answers.submit(job.run, work)

    def stop_answer(self) -> None:
        for _, job in self.chat:
            job.stop.set()

    def clear_chat(self) -> None:
        self.stop_answer()
        self.chat = []
        self.workers.answers.submit(self.watched.history.clear)  # after any answer that is still ending

    def stop(self) -> None:
        self.stop_answer()
        self.path_job.stop.set()

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.upload.parent, ignore_errors=True)

    def describe(self) -> dict[str, Any]:
        """All that the page shows, but for the scene."""
        height, width = self.source.size_hw
        return {
            "name": self.source.name,
            "facts": f"{len(self.source):,} frames of {width} x {height}, {self.source.duration:.1f} s",
            "chat": [asdict(exchange) | job.describe() for exchange, job in self.chat],
            "path": self.path_job.describe() | {"progress": self.progress},
        }
