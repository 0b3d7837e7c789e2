"""Running lmms-eval, and turning what it logs into our results."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from lmms_eval.api.task import ConfigurableTask
from lmms_eval.evaluator import simple_evaluate
from lmms_eval.tasks import TaskManager

from ...processing.files.fingerprints import digest_of
from ...processing.files.outputs import check_output
from ...processing.files.text import write_text
from ..qa.media import Videos, fetch
from ..qa.spatial_benchmarks import summarise
from .model import CambrianPForLmms
from .tasks import SUITES, Config, VideoNames

_VIDEO_COLUMNS = ("video", "video_idx", "video_name", "key", "video_list")


def submission_file(out: Path) -> Path:
    return out.with_suffix(".submission.json")


@dataclass(frozen=True)
class Tasks:
    """A benchmark's, ready to run. `digest` is of their questions and true answers."""

    name: str
    tasks: list[ConfigurableTask]
    revision: str | None
    digest: str


def load_tasks(name: str, data: Path | None, revision: str | None, limit: int | None) -> Tasks:
    """Download and unpack, before any process has to wait for another. `data` is a copy of the repository.

    lmms-eval would do this in the first process alone, and only from the Hub.
    """
    suite, configs = SUITES[name], SUITES[name].configs()
    options = configs[0].get("dataset_kwargs", {})
    copy = fetch(configs[0]["dataset_path"], data, revision or (None if data else options.get("revision")))
    videos, tasks, questions = Videos(copy.folder, options.get("cache_dir", name)), [], []
    for config in configs:
        config |= {"dataset_path": str(copy.folder), "dataset_kwargs": {}}
        if suite.video:
            config["doc_to_visual"] = _video_finder(videos, suite.video, config)
        try:
            tasks.append(task := ConfigurableTask(config=config, model_name="cambrian_p"))
        except (Exception, SystemExit) as error:  # its tasks wrap errors in retries, and some of them exit
            cause = error.__cause__ or error
            raise OSError(f"{copy.folder} cannot be read as {name} ({cause}); check --data.") from error
        rows = task.eval_docs_no_media
        plain_rows = [{key: cell for key, cell in row.items() if isinstance(cell, str | int | float)} for row in rows]
        questions.append(digest_of(plain_rows))
        for row in islice(rows, limit) if suite.video else ():
            config["doc_to_visual"](row)
    return Tasks(name, tasks, copy.revision, digest_of(questions)[:16])


def _video_finder(videos: Videos, names: VideoNames, task: Config) -> Callable[..., list[str]]:
    return lambda doc, lmms_eval_specific_kwargs=None: [str(videos.find(*names(doc, task)))]


def run_lmms(model: CambrianPForLmms, loaded: Tasks, limit: int | None, out: Path) -> dict[str, Any]:
    name, suite, tasks = loaded.name, SUITES[loaded.name], loaded.tasks
    if name == "egoschema":  # it is ours if the results beside it are
        check_output(submission_file(out), lambda _: out.exists())
    manager = TaskManager(include_defaults=False)
    results = simple_evaluate(model=model, tasks=tasks, task_manager=manager, limit=limit, bootstrap_iters=0)
    if model.rank:
        return {}

    items = []
    submission: dict[str, int] = {}
    for task, samples in results["samples"].items():
        for sample in samples:
            doc, number, score = sample["doc"], f"{task} {sample['doc_id']}", suite.score(sample)
            video = next((str(doc[column]) for column in _VIDEO_COLUMNS if column in doc), number)
            item = {"id": number, "video": video, "question_type": suite.kind(task, doc)}
            item |= {"prompt": sample["arguments"][0], "prediction": sample["filtered_resps"][0]}
            items.append(item | {"score": None if score is None else float(score)})
            submission |= sample.get("submission", {})
    if name == "egoschema":
        write_text(file := submission_file(out), json.dumps(submission))
        return {"overall": None, "submission": str(file), "items": items}
    if not (scored := [item for item in items if item["score"] is not None]):
        raise ValueError(f"{name}: every answer was empty, so nothing could be scored; check the model.")
    return summarise(name, scored) | {"items": items}
