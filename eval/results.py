"""A results file: the figures, how they were got, and how sure they are."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..inference.descriptions import library_versions
from ..processing.files.text import read_json, write_text

FORMAT_VERSION = 1
RESAMPLES = 1000
Items = list[dict[str, Any]]  # each has an `id`, a `video`, a `question_type` and a `score`


class Evaluation(NamedTuple):
    """A finished run: its results file, and the two parts of what that holds."""

    path: Path
    settings: dict[str, Any]
    figures: dict[str, Any]


def save_results(path: Path, settings: dict[str, Any], figures: dict[str, Any], libraries: Sequence[str] = ()) -> None:
    results = {"format_version": FORMAT_VERSION, **settings, "versions": library_versions(libraries), **figures}
    write_text(path, json.dumps(results, indent=1, allow_nan=False) + "\n")


def load_results(path: Path) -> dict[str, Any]:
    results = read_json(path)
    if not isinstance(results, dict) or not {"format_version", "benchmark", "items"} <= results.keys():
        raise ValueError(f"{path} is not a results file; name one that `cambrian-p eval` wrote.")
    if results["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} has results format version {results['format_version']}; upgrade cambrian-p.")
    return results


def type_means(items: Items) -> dict[str, float]:
    scores: dict[str, list[float]] = {}
    for item in items:
        scores.setdefault(item["question_type"], []).append(item["score"])
    return {kind: float(np.mean(values)) for kind, values in scores.items()}


def bootstrap(runs: list[Items], overall: Callable[[dict[str, float]], float]) -> list[float] | None:
    """A 95% interval of one run's figure, or of the second's minus the first's on the same items.

    It resamples videos, not questions: questions about one video succeed and fail together.
    """
    videos, video_of = np.unique([item["video"] for item in runs[0]], return_inverse=True)
    kinds, kind_of = np.unique([item["question_type"] for item in runs[0]], return_inverse=True)
    if len(videos) < 2:
        return None
    sums = np.zeros((1 + len(runs), len(videos), len(kinds)))
    scores = np.array([[1.0] * len(runs[0]), *([item["score"] for item in run] for run in runs)])
    for by_video, values in zip(sums, scores, strict=True):
        np.add.at(by_video, (video_of, kind_of), values)
    rng, figures = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        counts, *totals = np.bincount(rng.integers(len(videos), size=len(videos)), minlength=len(videos)) @ sums
        drawn = [overall({str(kinds[k]): total[k] / counts[k] for k in np.flatnonzero(counts)}) for total in totals]
        figures.append(drawn[-1] - sum(drawn[:-1]))
    return np.percentile(figures, [2.5, 97.5]).tolist()
