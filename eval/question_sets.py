"""The questions that `eval qa` was named, whichever route they take, and which version of them that is."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..inference.defaults import LMMS_TASKS, SPATIAL_BENCHMARKS
from ..processing.datasets.storage import DataChoice, has_splits
from ..processing.extras import require_extra
from .qa.media import fetch
from .qa.questions import benchmark_questions, manifest_questions, questions_digest
from .qa.spatial_benchmarks import BENCHMARKS
from .results import Items

if TYPE_CHECKING:
    from .lmms.runner import Tasks


@dataclass(frozen=True)
class QuestionSet:
    """It has either `questions` of our own route, or `tasks` of lmms-eval. `description` goes into the results."""

    name: str
    description: dict[str, Any]
    questions: Items = field(default_factory=list)
    tasks: "Tasks | None" = None


def load_questions(
    benchmark: str, folder: Path | None, config: str | None, split: str | None, revision: str | None, limit: int | None
) -> QuestionSet:
    """`benchmark` is a name or a manifest's path, and `folder` a copy of the benchmark or the manifest's media."""
    is_named = benchmark in (*SPATIAL_BENCHMARKS, *LMMS_TASKS)
    if config and benchmark not in SPATIAL_BENCHMARKS and (is_named or not has_splits(Path(benchmark))):
        raise ValueError(f"Only {', '.join(SPATIAL_BENCHMARKS)} and Hub data sets take --config; leave it out.")
    if split and is_named:
        raise ValueError(f"{benchmark} has one split; leave out --split.")
    described = {"benchmark": benchmark, "config": config, "data": folder and folder.as_posix(), "data_revision": None}
    if benchmark in LMMS_TASKS:
        require_extra("lmms", "lmms_eval", benchmark)
        with redirect_stdout(sys.stderr):  # its log would mix with our results
            from .lmms.runner import load_tasks

            tasks = load_tasks(benchmark, folder, revision, limit)
        described |= {"data_revision": tasks.revision, "data_digest": tasks.digest}
        return QuestionSet(benchmark, described, tasks=tasks)
    if benchmark in SPATIAL_BENCHMARKS:
        copy = fetch(BENCHMARKS[benchmark].repository, folder, revision)
        questions, described["data_revision"] = benchmark_questions(benchmark, copy.folder, config), copy.revision
    elif not Path(benchmark).exists() and not has_splits(Path(benchmark)):
        names = ", ".join((*SPATIAL_BENCHMARKS, *LMMS_TASKS))
        raise ValueError(f"{benchmark} is neither a manifest nor one of: {names}.")
    elif revision:
        raise ValueError("A manifest has no revisions; leave out --revision.")
    else:
        questions = manifest_questions(Path(benchmark), DataChoice(split, config, is_held_out=True, root=folder))
        places = ", ".join(path.as_posix() for path in (Path(benchmark), folder) if path)
        described |= {"benchmark": "manifest", "data": places} | ({"split": split} if split else {})
    return QuestionSet(str(described["benchmark"]), described | {"data_digest": questions_digest(questions)}, questions)
