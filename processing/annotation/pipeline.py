"""Each clip's way through cuts, screening, poses and quality, for several clips at once."""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from tqdm import tqdm

from ..geometry.trajectory import Trajectory
from ..video.sources import FrameSource
from ..worker import Worker
from . import stages
from .engine import Engine, measured_poses
from .inputs import Inputs, Job
from .questions import REJECTING
from .records import ACCEPTED, FAILED, REJECTED, OutputFolder, Part, Record, Rejection
from .report import printable, write_results
from .vipe_engine import vipe

Screen = Callable[[FrameSource], dict[str, float]]
_FAILURES: dict[type, str] = {TimeoutError: "timed out", ChildProcessError: "crashed"}


def annotate(
    inputs: Inputs,
    load_screen: Callable[[], Screen | None],
    vipe_command: str,
    shard: slice,
    workers: int | None,
    timeout: float,
    retry_failed: bool,
) -> dict[str, Any]:
    """`cambrian-p annotate`, which describes the arguments. Reports each clip as it ends, and returns the summary."""
    out, jobs = inputs.out, inputs.jobs()
    if not jobs:
        raise ValueError(f"{inputs.paths[0]} has no row with a video and without poses; there is nothing to annotate.")
    total, work = len(jobs[shard]), unfinished(jobs[shard], out, retry_failed)
    if work:
        uses_vipe = out.settings.engine == "vipe"
        engine = vipe(vipe_command, out.settings.vipe_pipeline) if uses_vipe else measured_poses
        pipeline = Pipeline(out, engine, load_screen(), timeout)
    out.claim()
    if work:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        workers = min(workers or (1 if uses_vipe else cores), len(work))
        bar = tqdm(desc="Annotating", total=total, initial=total - len(work), unit="clip", disable=None)
        with bar, closing(pipeline.run(work, workers)) as records:
            for number, record in enumerate(records, total - len(work) + 1):
                name = str(out.locate(record.video)).removeprefix(os.getcwd() + os.sep)
                line = f"[{number}/{total}] {name}: {record.verdict}, {record.reason} ({record.detail})"
                bar.write(printable(line), sys.stderr)
                bar.update()
    return write_results(inputs, jobs)


def unfinished(jobs: Sequence[Job], out: OutputFolder, retry_failed: bool) -> list[tuple[Job, Record]]:
    """The jobs that have work left, each with what is already known."""
    left = []
    for job in jobs:
        record, fresh = out.load(job.key), Record(job.video, job.source, out.fingerprint(job.video), job.intrinsics)
        fresh.frame_rate = job.bounds.get("frame_rate")
        if record and record.verdict and fresh.fingerprint is None and record.fingerprint:
            continue  # its video has moved, and failing now would lose its poses
        if record is None or (record.fingerprint, record.intrinsics) != (fresh.fingerprint, fresh.intrinsics):
            left.append((job, fresh))
            continue
        steps: list[Record | Part] = [record, *record.parts]
        for step in steps:
            if retry_failed and step.verdict == FAILED:
                step.verdict = record.verdict = None
        if record.verdict is None:
            left.append((job, record))
    return left


@dataclass
class Pipeline:
    """`screen` gives the probability of yes for each question. `timeout` is in seconds, for one step of one part."""

    out: OutputFolder
    engine: Engine
    screen: Screen | None
    timeout: float
    _screening: threading.Lock = field(default_factory=threading.Lock)

    def run(self, work: Sequence[tuple[Job, Record]], workers: int) -> Generator[Record, None, None]:
        """Yields each record once it is saved with its verdict."""
        pool = [Worker(Rejection, threads=1) for _ in range(workers)]  # more threads would only compete
        waiting = iter(work)
        finished: SimpleQueue[Record | BaseException] = SimpleQueue()

        def serve(worker: Worker) -> None:
            try:
                for job, record in waiting:
                    finished.put(self._annotate(job, record, worker))
            except BaseException as error:
                finished.put(error)

        with ThreadPoolExecutor(workers) as threads:
            try:
                for worker in pool:
                    threads.submit(serve, worker)
                for _ in work:
                    if isinstance(result := finished.get(), BaseException):
                        raise result
                    yield result
            finally:
                for worker in pool:
                    worker.close()

    def _annotate(self, job: Job, record: Record, worker: Worker) -> Record:
        video, settings = self.out.locate(job.video), self.out.settings
        if record.cuts is None:
            with _recording_failure(record):
                first, last, seconds = worker.call(self.timeout, stages.measure, video, job, settings)
                limit = self.timeout * max(seconds / 60, 1)
                record.cuts, record.parts = worker.call(limit, stages.split, video, job, first, last, settings)
        for part in record.parts:
            if part.verdict is None:
                self.out.save(job.key, record)
                self._annotate_part(job, part, worker)
        if record.parts:
            order = (ACCEPTED, FAILED, REJECTED)
            best = min(record.parts, key=lambda one: (order.index(str(one.verdict)), one.start_frame - one.end_frame))
            record.verdict, record.reason, record.detail = best.verdict, best.reason, best.detail
        if record.verdict == ACCEPTED:
            posed, count = sum(part.posed_frames for part in record.parts), len(record.poses)
            record.detail = f"{posed} frames in {count} segment{'s' * (count > 1)}"
        self.out.save(job.key, record)
        return record

    def _annotate_part(self, job: Job, part: Part, worker: Worker) -> None:
        video, settings = self.out.locate(job.video), self.out.settings
        paths: list[Trajectory] = []
        with _recording_failure(part):
            if self.screen and not part.screening:
                source = stages.open_job(video, job)
                with self._screening:
                    part.screening = self.screen(stages.open_range(source, part.start_frame, part.end_frame))
            if found := [name for name in REJECTING if part.screening.get(name, 0) > settings.screen_threshold]:
                found.sort(key=lambda name: -part.screening[name])
                detail = ", ".join(f"{name} {part.screening[name]:.2f}" for name in found)
                raise Rejection(f"screening: {found[0]}", detail)
            paths, part.frames = worker.call(self.timeout, stages.pose, video, job, part, self.engine, settings)
        # Outside `_recording_failure`: a full disk is not the clip's fault, and must stop the run.
        for path in paths:
            part.poses.append(f"poses/{job.key}-{path.frame_indices[0]:06d}.json")
            path.save(self.out.path / part.poses[-1], "json")
            part.posed_frames += len(path)
            part.verdict, part.reason, part.detail = ACCEPTED, "posed", ""


@contextmanager
def _recording_failure(subject: Record | Part) -> Iterator[None]:
    """Records what goes wrong in the block as the subject's verdict."""
    try:
        yield
    except Rejection as rejection:
        subject.verdict, (subject.reason, subject.detail) = REJECTED, rejection.args
    except (ValueError, OSError) as error:
        reason = _FAILURES.get(type(error), "bad input")
        subject.verdict, subject.reason, subject.detail = FAILED, reason, " ".join(str(error).split())
