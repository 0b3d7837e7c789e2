"""lmms-eval's own tasks, changed only where they are wrong, upload predictions, or are not the paper's protocol."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import lmms_eval
from lmms_eval.utils import load_yaml_config

UPSTREAM = Path(lmms_eval.__file__).parent / "tasks"
TOMATO_SPLITS = ("count", "direction", "rotation", "shape_trend", "velocity_frequency", "visual_cues")
Config = dict[str, Any]
VideoNames = Callable[[dict[str, Any], Config], list[str]]  # from a row and its task, the paths that its video may have


@dataclass(frozen=True)
class Suite:
    """
    Args:
        configs: Makes the tasks' configurations.
        score: From a logged sample, its score from 0 to 1; None if it does not count.
        kind: From the task's name and the row, the part that it belongs to. The overall figure is the parts' mean.
        video: For a benchmark of videos.
    """

    configs: Callable[[], list[Config]]
    score: Callable[[dict[str, Any]], float | None]
    kind: Callable[[str, dict[str, Any]], str] = lambda task, doc: "all"
    video: VideoNames | None = None


def _upstream(pattern: str, **changes: Any) -> Callable[[], list[Config]]:
    return lambda: [load_yaml_config(str(file)) | changes for file in sorted(UPSTREAM.glob(pattern))]


def _metric(name: str) -> list[Config]:
    return [{"metric": name, "aggregation": lambda values: mean(values), "higher_is_better": True}]


def _score_sparbench(doc: dict[str, Any], results: list[str]) -> dict[str, float]:
    """Upstream's scorer, but for numbers: it fails on a missing import there, and scores them all 0."""
    from lmms_eval.tasks.sparbench import utils

    if doc["task"] not in utils.NA_QUESTION_TYPES:
        scored = utils.sparbench_process_results(dict(doc), results)["sparbench_score"]
        return {"score": float(scored["vci_metric" if doc["task"] == "view_change_infer" else "accuracy"])}
    if not re.search(r"(?<!\^)\d", results[0]):
        return {"score": 0.0}
    number = utils.process_na(results[0], doc["task"])
    return {"score": float(utils.mean_relative_accuracy(number, float(doc["answer"]), 0.5, 0.95, 0.05))}


def _tomato_video(doc: dict[str, Any], task: Config) -> list[str]:
    return [f"videos/{doc['demonstration_type']}/{doc['key']}.mp4", f"{doc['demonstration_type']}/{doc['key']}.mp4"]


def _mvbench_video(doc: dict[str, Any], task: Config) -> list[str]:
    from lmms_eval.tasks.mvbench.utils import DATA_LIST

    name = f"{DATA_LIST[task['dataset_name']]}/{doc['video']}"
    return [name, f"data0613/{name}"]


def _mp4_named_by(column: str) -> VideoNames:
    return lambda doc, task: [f"videos/{doc[column]}.{suffix}" for suffix in ("mp4", "MP4")]


def _tomato_prompt(doc: dict[str, Any]) -> str:
    options = "".join(f"({letter}) {text}\n" for letter, text in zip("ABCDEFG", doc["options"], strict=False))
    return f"Question: {doc['question']}\nOptions:\n{options}Only give the best option.\n"


def score_tomato(doc: dict[str, Any], results: list[str]) -> dict[str, float]:
    text = re.sub(r"^(the answer is|answer)[:\s]*", "", results[0].strip(), flags=re.IGNORECASE)
    found = re.match(r"\(?([A-G])", text, re.IGNORECASE) or re.search(r"\b([A-G])\b", text, re.IGNORECASE)
    return {"score": float(found is not None and "ABCDEFG".index(found[1].upper()) == int(doc["answer"]))}


def _tomato() -> list[Config]:
    shared: Config = {"dataset_path": "yale-nlp/TOMATO", "dataset_name": "default", "output_type": "generate_until"}
    shared |= {"dataset_kwargs": {"cache_dir": "tomato_video", "video": True}, "doc_to_target": "answer"}
    shared |= {"doc_to_text": _tomato_prompt, "process_results": score_tomato, "metric_list": _metric("score")}
    shared["generation_kwargs"] = {"max_new_tokens": 16}
    return [copy.deepcopy(shared) | {"task": f"tomato_{split}", "test_split": split} for split in TOMATO_SPLITS]


# Upstream's aggregation posts the predictions to a public server. This one only counts them.
_NO_UPLOAD = [{"metric": "submission", "aggregation": lambda values: len(values), "higher_is_better": True}]

SUITES = {
    "sparbench": Suite(
        _upstream("sparbench/sparbench.yaml", process_results=_score_sparbench, metric_list=_metric("score")),
        lambda sample: sample["score"],
        lambda task, doc: doc["task"],
    ),
    "mmsi-bench": Suite(_upstream("mmsi_bench/msr_bench.yaml"), lambda sample: sample["average"]["score"]),
    "mmsi-video": Suite(
        _upstream("mmsi_video/*_single_input.yaml"),
        lambda sample: sample["overall_accuracy"]["score"],
        video=lambda doc, task: [f"videos/{doc['video_list'][0]['path']}"],
    ),
    "mindcube": Suite(_upstream("mindcube/mindcube_full.yaml"), lambda sample: sample["overall_accuracy"]["score"]),
    "mindcube-tiny": Suite(
        _upstream("mindcube/mindcube_tiny.yaml"), lambda sample: sample["overall_accuracy"]["score"]
    ),
    "tomato": Suite(
        _tomato, lambda sample: sample["score"], lambda task, doc: task.removeprefix("tomato_"), _tomato_video
    ),
    "mvbench": Suite(
        _upstream("mvbench/mvbench_*.yaml"),
        lambda sample: sample["mvbench_accuracy"]["score"] if sample["mvbench_accuracy"]["pred_answer"] else None,
        lambda task, doc: task.removeprefix("mvbench_"),
        _mvbench_video,
    ),
    "egoschema": Suite(
        _upstream("egoschema/egoschema.yaml", metric_list=_NO_UPLOAD),
        lambda sample: None,
        video=_mp4_named_by("video_idx"),
    ),
    "egoschema-subset": Suite(
        _upstream("egoschema/egoschema_subset.yaml"),
        lambda sample: str(sample["score"]["pred"]) == str(sample["score"]["ground_truth"]),
        video=_mp4_named_by("video_idx"),
    ),
    "perception-test": Suite(
        _upstream("perceptiontest/val/*_mc.yaml"),
        lambda sample: sample["accuracy"]["correct"],
        video=_mp4_named_by("video_name"),
    ),
}
