"""Where a run's results go, so that they never replace those of another run."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..processing.files.fingerprints import digest_of
from ..processing.files.outputs import check_output, exclusive
from .results import load_results

Settings = dict[str, Any]  # the head of a results file


def check_results_file(path: Path, inputs: Iterable[str | Path]) -> None:
    """What can be told before the model is loaded."""
    check_output(path, lambda file: _stored(file) is not None, inputs)


@contextmanager
def results_file(path: Path | None, default_stem: str, settings: Settings) -> Iterator[Path]:
    """`path`, held for this run. Without one, `results/<default_stem>.json`, with a code added if that is taken."""
    candidates = [path]
    if path is None:
        plain = Path("results", f"{default_stem}.json")
        coded = plain.with_stem(f"{default_stem}-{digest_of([_identity(settings), settings.get('limit')])[:8]}")
        was_used = coded.exists() or coded.with_suffix(".log").exists()
        candidates = [coded] if was_used else [plain, coded]
    for candidate in filter(None, candidates):
        with ExitStack() as stack:
            try:
                _check_replaces_nothing(candidate, settings, is_named=path is not None)
                stack.enter_context(exclusive(candidate.with_name(f".{candidate.name}.lock"), candidate))
            except FileExistsError:
                if candidate == candidates[-1]:
                    raise
                continue
            yield candidate
            return


def _check_replaces_nothing(path: Path, settings: Settings, is_named: bool) -> None:
    check_results_file(path, ())
    if (stored := _stored(path)) is None:
        return
    if is_named:  # older files do not say which data they are of
        stored = settings | {"limit": None} | stored
    before, now = _identity(stored), _identity(settings)
    if changed := [key for key in now if before[key] != now[key]]:
        raise FileExistsError(f"{path} holds results from other settings ({changed[0]}); choose another --out.")
    if (settings.get("limit") or math.inf) < (stored.get("limit") or math.inf):
        raise FileExistsError(f"{path} holds results on more questions than --limit gives; choose another --out.")


def _identity(settings: Settings) -> Settings:
    """The model counts by its weights, and a manifest by its name: a corrected one replaces its own results."""
    model_keys = ("revision", "base", "dtype", "quantize", "window", "overrides")
    model = {key: settings.get("model", {}).get(key) for key in model_keys}
    version = [] if settings.get("benchmark") == "manifest" else ["data_revision", "data_digest"]
    return {key: settings.get(key) for key in ("benchmark", "config", "data", *version, "protocol")} | {"model": model}


def _stored(path: Path) -> Settings | None:
    try:
        return load_results(path) if path.is_file() else None
    except ValueError:
        return None


def default_stem(model: str | Path, benchmark: str | Path) -> str:
    return f"{Path(model).resolve().name}-{Path(benchmark).stem}"
