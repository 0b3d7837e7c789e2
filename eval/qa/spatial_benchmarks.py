"""VSI-Bench, VSTI-Bench and ReVSI: their kinds of question, and how scores add up."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...processing.datasets.questions.prompts import WORD
from ..results import Items, bootstrap, type_means
from .manifest_scoring import score_answer
from .scoring import extract_answer, parse_number, score_choice, score_number

Columns = dict[str, tuple[str, ...]]  # the paper's columns, in order, with the question types that each merges


@dataclass(frozen=True)
class Benchmark:
    repository: str
    config: str | None
    video: str  # below the media folder, from a row's columns
    numeric: Columns
    choice: Columns
    letter_key: str = "ground_truth"
    numeric_ending: str = WORD


def _each(*names: str) -> Columns:
    return {name: (name,) for name in names}


def _merged(name: str, *endings: str) -> Columns:
    return {name: tuple(f"{name}_{ending}" for ending in endings)}


BENCHMARKS = {
    "vsibench": Benchmark(
        "nyu-visionx/VSI-Bench",
        "full",
        "{dataset}/{scene_name}.mp4",
        _each("object_counting", "object_abs_distance", "object_size_estimation", "room_size_estimation"),
        _each("object_rel_distance")
        | _merged("object_rel_direction", "easy", "medium", "hard")
        | _each("route_planning", "obj_appearance_order"),
    ),
    "vstibench": Benchmark(
        "Journey9ni/vstibench",
        None,
        "{video_path}",
        _each("camera_obj_abs_dist", "camera_displacement", "camera_obj_dist_change"),
        _each("camera_movement_direction")
        | _merged("obj_obj_relative_pos", "nf", "ud", "lr")
        | _merged("camera_obj_rel_dist", "v1", "v2", "v3"),
        letter_key="mc_answer",
    ),
    "revsi": Benchmark(
        "3dlg-hcvc/ReVSI",
        "all_frame",
        "{num_frames}_frame/{scene_id}.mp4",
        _merged("object_counting", "single", "multiple")
        | _each("object_abs_distance", "object_size_estimation")
        | _merged("room_size_estimation", "single", "multiple"),
        _merged("object_rel_distance", "closest", "farthest")
        | _merged("object_rel_direction", "forward_easy", "forward_hard", "backward_easy", "backward_hard")
        | _each("route_planning"),
        numeric_ending="Answer the question using a single integer or decimal number.",
    ),
}


def is_numeric(name: str, question_type: str) -> bool:
    benchmark = BENCHMARKS[name]
    for columns in (benchmark.numeric, benchmark.choice):
        if any(question_type in kinds for kinds in columns.values()):
            return columns is benchmark.numeric
    raise ValueError(f"{name} has no question type {question_type!r}")


def score_row(name: str, row: dict[str, Any], prediction: str) -> dict[str, Any]:
    """The `score`, from 0 to 1, and whether the prediction was `unparsable`."""
    if name == "manifest":
        truths = [str(row[key]) for key in ("ground_truth", "mc_answer") if key in row]
        scores, unparsable = zip(*(score_answer(truth, prediction) for truth in truths), strict=True)
        return {"score": max(scores), "unparsable": all(unparsable)}
    numeric = is_numeric(name, row["question_type"])
    prediction = prediction.strip() if name == "revsi" else prediction
    truth = str(row["ground_truth"])
    truth = truth if numeric else str(row[BENCHMARKS[name].letter_key])
    if not numeric:
        return {"score": score_choice(prediction, truth), "unparsable": len(extract_answer(prediction)) != 1}
    if not float(truth) and name != "revsi":
        raise ValueError("relative accuracy needs a ground_truth other than 0")
    score = score_number(prediction, float(truth)) if float(truth) else 0.0
    return {"score": score, "unparsable": parse_number(prediction) is None}


def parts(name: str, means: dict[str, float]) -> dict[str, float]:
    """The table's columns, from 0 to 100. Types that are absent are left out."""
    columns = BENCHMARKS[name].numeric | BENCHMARKS[name].choice if name in BENCHMARKS else _each(*sorted(means))
    if name == "vsibench" and "object_rel_direction_easy" not in means:  # the official scorer then merges nothing
        columns = columns | _each(*columns["object_rel_direction"]) | {"object_rel_direction": ()}
    present = {column: [means[kind] for kind in kinds if kind in means] for column, kinds in columns.items()}
    return {column: 100 * float(np.mean(values)) for column, values in present.items() if values}


def overall(name: str, means: dict[str, float]) -> float:
    """VSTI-Bench's scorer averages the raw types. The others average the columns."""
    if name == "vstibench":
        return 100 * float(np.mean(list(means.values())))
    return float(np.mean(list(parts(name, means).values())))


def summarise(name: str, items: Items) -> dict[str, Any]:
    means = type_means(items)
    figures: dict[str, Any] = {"overall": overall(name, means)}
    if name == "vstibench":
        figures["overall_by_column"] = float(np.mean(list(parts(name, means).values())))  # the paper's "Avg."
    figures |= {"interval": bootstrap([items], lambda drawn: overall(name, drawn)), "parts": parts(name, means)}
    figures["questions"] = len(items)
    if "unparsable" in items[0]:
        figures["unparsable"] = sum(item["unparsable"] for item in items)
    return figures | ({"by_distance": bands} if (bands := by_distance(items)) else {})


def by_distance(items: Items) -> dict[str, Any]:
    """The paper's Figure 5: three bands of distance over room size, equally wide on a log scale, for each type."""
    groups: dict[str, list[tuple[float, float]]] = {}
    for item in items:
        if (item.get("distance") or 0) > 0 and (item.get("room_size") or 0) > 0:
            kind = re.sub("^(object_rel_direction).*", r"\1", item["question_type"])  # all difficulties together
            groups.setdefault(kind, []).append((item["distance"] / item["room_size"], item["score"]))
    bands = {}
    for kind, pairs in groups.items():
        shares, scores = np.array(pairs).T
        band = np.digitize(shares, np.geomspace(shares.min(), shares.max(), 4)[1:3])
        bands[kind] = {
            label: {"questions": int((band == number).sum()), "score": 100 * float(scores[band == number].mean())}
            for number, label in enumerate(("near", "medium", "far"))
            if (band == number).any()
        }
    return bands
