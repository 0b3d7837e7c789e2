"""`cambrian-p batch`: answers and paths for many videos, from one loaded model."""

import json
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from accelerate.utils import gather_object
from tqdm import tqdm

from ...processing.clips import Clip
from ...processing.datasets.manifest import Row, conversation_of, videos_of
from ...processing.datasets.rows import clip_bounds, open_frames
from ...processing.datasets.storage import DataChoice
from ...processing.files.outputs import check_output, exclusive
from ...processing.files.text import write_text
from ...processing.video.sources import FrameSource
from ..defaults import ASK_MODEL, MAX_NEW_TOKENS, POSE_MODEL
from ..descriptions import describe_loaded, library_versions
from ..encoding import decode_clip
from ..facade import CambrianP
from ..processes import in_main_process, join_processes
from .log import AnswerLog, group_by_video
from .tasks import Item, Task, find_tasks

VIDEOS_AHEAD = 2
_FAILURES = (ValueError, OSError, MemoryError)  # of one video; any other error ends the run

Result = dict[str, Any]


def run_batch(
    source: str | Path,
    out: str | Path,
    questions: Sequence[str] = (),
    *,
    poses: bool = False,
    model: str | Path | None = None,
    num_frames: int | None = None,
    max_new_tokens: int = MAX_NEW_TOKENS,
    refine: bool = True,
    choice: DataChoice | None = None,
    **options: Any,
) -> list[Result] | None:
    """Returns the lines of `out/results.jsonl`. `options` go to `CambrianP.from_pretrained`.

    Under `accelerate launch` the processes share the videos, and all but the main one get None.
    """
    out, questions = Path(out).expanduser(), [questions] if isinstance(questions, str) else questions
    if not all(question.strip() for question in questions):
        raise ValueError("A question is empty; remove it.")
    tasks = find_tasks(Path(source).expanduser(), questions, out, choice or DataChoice(is_held_out=True))
    has_questions = any("messages" in item.row for task in tasks for item in task.items.values())
    if not (has_questions or poses):
        raise ValueError(f"{source} has no question to answer; add --question or --poses.")
    results_file, log_folder = out / "results.jsonl", out / "results.log"
    check_output(results_file, lambda _: log_folder.is_dir(), [source])

    state, name = join_processes(options.get("device")), model or (ASK_MODEL if has_questions else POSE_MODEL)
    if state.num_processes > 1:
        options["device"] = "cpu" if state.device.type == "cpu" else str(state.device)
    with ExitStack() as stack:
        in_main_process(lambda: stack.enter_context(exclusive(out / ".lock", out)))
        loaded = CambrianP.from_pretrained(name, num_frames=num_frames, **options)
        if poses and not refine:
            loaded.model.require_pose_head()
        described = describe_loaded(name, loaded.model.dtype, options) | {"name": None}
        log = AnswerLog(log_folder, [described, num_frames, library_versions()])
        worker = Worker(loaded, log, log.read(), out, num_frames, max_new_tokens, poses, refine)
        own = tasks[state.process_index :: state.num_processes]
        lines = dict(gather_object(list(worker.run(own, shows_progress=state.is_local_main_process))))
        if not state.is_main_process:
            return None
        results = [lines[number] for number in sorted(lines)]
        write_text(results_file, "".join(json.dumps(result, default=str) + "\n" for result in results))
    return results


class Prepared(NamedTuple):
    """A task, with all that can be done before the model gets to it."""

    keys: dict[int, str]  # in the log, of each question
    groups: list[tuple[list[int], list[Clip]]]  # the questions that are left, which can share one pass, and its videos


@dataclass
class Worker:
    """One process's work. `known` has what earlier runs found."""

    model: CambrianP
    log: AnswerLog
    known: dict[str, Any]
    out: Path
    num_frames: int | None
    max_new_tokens: int
    wants_poses: bool
    refine: bool

    def run(self, tasks: list[Task], shows_progress: bool) -> Iterator[tuple[int, Result]]:
        """Each line's number and its result."""
        ahead = _ahead(self._prepare, tasks)
        for task, prepared in tqdm(ahead, total=len(tasks), unit="video", disable=None if shows_progress else True):
            results = {number: item.shown | _blank(item.error) for number, item in task.items.items()}
            for step in (self._add_answers, self._add_path):
                try:
                    step(task, prepared.result(), results)
                except _FAILURES as error:
                    _note_error(results.values(), error)
            for error_text in {result["error"] for result in results.values()} - {None}:
                tqdm.write(error_text, sys.stderr)
            yield from results.items()

    def _prepare(self, task: Task) -> Prepared:
        rows = {number: item.row for number, item in task.items.items() if "messages" in item.row}
        keys = {number: self.log.key(self.log.describe(row), self.max_new_tokens) for number, row in rows.items()}
        left = [number for number in rows if keys[number] not in self.known]
        groups: list[tuple[list[int], list[Clip]]] = []
        for positions in group_by_video([rows[number] for number in left]):
            numbers = [left[position] for position in positions]
            clips = [self.model.processor.clip(_open(one), self.num_frames) for one in videos_of(rows[numbers[0]])]
            if not groups:  # more would only take memory
                clips = [decode_clip(self.model.processor.layout, clip) for clip in clips]
            groups.append((numbers, clips))
        return Prepared(keys, groups)

    def _add_answers(self, task: Task, prepared: Prepared, results: dict[int, Result]) -> None:
        for numbers, clips in prepared.groups:
            self._answer({number: task.items[number] for number in numbers}, clips, prepared.keys, results)
        for number, key in prepared.keys.items():
            results[number] |= self.known.get(key, {})

    def _answer(
        self, items: dict[int, Item], clips: list[Clip], keys: dict[int, str], results: dict[int, Result]
    ) -> None:
        try:
            conversations = [conversation_of(item.row, clips) for item in items.values()]
            answers = self.model.chat_together(conversations, self.max_new_tokens)
        except _FAILURES as error:
            if len(items) == 1:
                return _note_error([results[number] for number in items], error)
            for number, item in items.items():  # one bad question must not take the others with it
                self._answer({number: item}, clips, keys, results)
            return None
        found = zip(items, answers, strict=True)
        self._keep({keys[number]: {"answer": answer, "cut_off": answer.is_cut_off} for number, answer in found})

    def _add_path(self, task: Task, _: Prepared, results: dict[int, Result]) -> None:
        row = next(iter(task.items.values())).row
        if not self.wants_poses or "video" not in row:
            return
        clip = {key: value for key, value in row.items() if key not in ("images", "more_videos", "media_kinds")}
        key = self.log.key(self.log.describe(clip | {"messages": ["refined" if self.refine else "unrefined"]}), 0)
        stem = re.sub(r"[^\w-]+", "-", Path(row["video"]).stem)[:40]
        file = self.out / "poses" / f"{stem}-{key[:12]}.json"  # the name tells all that the path came from
        if not file.exists():
            self.model.pose_model.poses(_open(row), refine=self.refine).save(file)
        for result in results.values():
            result["poses"] = file.relative_to(self.out).as_posix()

    def _keep(self, found: dict[str, Any]) -> None:
        self.known |= found
        self.log.add(found)


def _blank(error: str | None) -> Result:
    return {"answer": None, "cut_off": False, "poses": None, "error": error}


def _note_error(results: Iterable[Result], error: BaseException) -> None:
    for result in results:
        result["error"] = result["error"] or " ".join(str(error).split())


def _open(video: Row) -> FrameSource:
    source = open_frames(video)
    return source.between(*clip_bounds(video, source))


def _ahead(prepare: Callable[[Task], Prepared], tasks: list[Task]) -> Iterator[tuple[Task, Future[Prepared]]]:
    """Another thread prepares the next few tasks while the caller works on one."""
    with ThreadPoolExecutor(1) as thread:
        pending: deque[tuple[Task, Future[Prepared]]] = deque()
        for task in tasks:
            pending.append((task, thread.submit(prepare, task)))
            if len(pending) > VIDEOS_AHEAD:
                yield pending.popleft()
        yield from pending
