"""The difference between two runs, on the items that both have."""

from functools import partial
from pathlib import Path
from typing import Any

from .qa.spatial_benchmarks import overall
from .results import bootstrap, load_results, type_means


def compare_results(first: Path, second: Path) -> dict[str, Any]:
    results = load_results(first), load_results(second)
    if (name := results[0]["benchmark"]) != results[1]["benchmark"]:
        raise ValueError(f"{first} is {name} and {second} is {results[1]['benchmark']}; compare runs of one benchmark.")
    if name != "manifest":
        _check_same_version(results, first, second)
    scored = ([item for item in one["items"] if item["score"] is not None] for one in results)
    by_key = [{(item["video"], item["id"], item.get("prompt")): item for item in items} for items in scored]
    if not (shared := [key for key, item in by_key[0].items() if key in by_key[1] and _is_same(item, by_key[1][key])]):
        raise ValueError(f"{first} and {second} share no scored item; compare runs on the same data.")
    runs = [[items[key] for key in shared] for items in by_key]
    figure = (lambda means: means["ate"]) if name.startswith("pose-") else partial(overall, name)
    before, after = (figure(type_means(run)) for run in runs)
    settings = [one["protocol"] | one["versions"] for one in results]
    differences = [key for key in settings[0] if settings[0][key] != settings[1].get(key)]
    scores = {"first": before, "second": after, "difference": after - before, "interval": bootstrap(runs, figure)}
    return scores | {"items": len(shared), "differences": differences}


def _check_same_version(results: tuple[dict[str, Any], ...], first: Path, second: Path) -> None:
    is_one_config = results[0].get("config") == results[1].get("config")  # another one has other questions anyway
    for key in ("data_revision", "data_digest") if is_one_config else ("data_revision",):
        before, after = (one.get(key) for one in results)
        if before and after and before != after:
            raise ValueError(
                f"{first} and {second} are of different revisions of the data ({key} {before[:8]} and {after[:8]}); "
                "run both with one --revision."
            )


def _is_same(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Other videos can have the same names. Older results files do not say what their inputs were."""
    return all(first[key] == second[key] for key in ("input", "ground_truth") if key in first and key in second)
