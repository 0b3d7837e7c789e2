"""Running lmms-eval, and turning what it logs into our results."""

import json
from pathlib import Path
from typing import Any

from lmms_eval.api.task import ConfigurableTask
from lmms_eval.evaluator import simple_evaluate
from lmms_eval.tasks import TaskManager

from ...processing.files import write_text
from ...processing.outputs import check_output
from ..spatial_benchmarks import summarise
from .tasks import SUITES

_VIDEO_COLUMNS = ("video", "video_idx", "video_name", "key", "video_list")


def submission_file(out: Path) -> Path:
    return out.with_suffix(".submission.json")


def run_lmms(model: Any, name: str, limit: int | None, data: Path | None, out: Path) -> dict[str, Any]:
    """`model` is an lmms-eval model. `data` is a copy of the benchmark's repository; videos stay under `HF_HOME`."""
    suite, tasks = SUITES[name], []
    if name == "egoschema":  # it is ours if the results beside it are
        check_output(submission_file(out), lambda _: out.exists())
    for config in suite.configs():
        if data is not None:
            config["dataset_path"] = str(data)
            config["dataset_kwargs"] = {k: v for k, v in config.get("dataset_kwargs", {}).items() if k != "token"}
        try:
            tasks.append(ConfigurableTask(config=config, model_name="cambrian_p"))
        except (Exception, SystemExit) as error:  # its tasks wrap errors in retries, and some of them exit
            cause = error.__cause__ or error
            raise OSError(
                f"{config['dataset_path']} cannot be read ({cause}); log in to the Hub, or check --data."
            ) from error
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
            items.append(
                {"id": number, "video": video, "question_type": suite.kind(task, doc), "prompt": sample["arguments"][0]}
                | {"prediction": sample["filtered_resps"][0], "score": None if score is None else float(score)}
            )
            submission |= sample.get("submission", {})
    if name == "egoschema":
        write_text(file := submission_file(out), json.dumps(submission))
        return {"overall": None, "submission": str(file), "items": items}
    if not (scored := [item for item in items if item["score"] is not None]):
        raise ValueError(f"{name}: every answer was empty, so nothing could be scored; check the model.")
    return summarise(name, scored) | {"items": items}
