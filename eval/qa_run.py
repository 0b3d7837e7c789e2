"""Running a model over a QA benchmark or a manifest."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

from ..inference.batch.log import AnswerLog
from ..inference.defaults import ASK_MODEL
from ..inference.descriptions import describe_loaded, library_versions
from ..inference.facade import CambrianP
from ..inference.processes import in_main_process, join_processes
from .destinations import check_results_file, default_stem, results_file
from .qa.answering import Protocol, run_questions
from .qa.spatial_benchmarks import summarise
from .question_sets import load_questions
from .results import Evaluation, save_results

ANSWER_TOKENS = 16  # the spatial benchmarks' limit; lmms-eval's tasks have their own


def evaluate_qa(
    benchmark: str | Path,
    model: str | Path = ASK_MODEL,
    *,
    data: Path | None = None,
    config: str | None = None,
    split: str | None = None,
    revision: str | None = None,
    limit: int | None = None,
    num_frames: int | None = None,
    fit: str | None = None,
    camera_tokens: bool = True,
    max_new_tokens: int | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> Evaluation | None:
    """`cambrian-p eval qa`, which describes the arguments. `options` go to `CambrianP.from_pretrained`.

    Under `accelerate launch` the processes share the videos, and all but the main one get None.
    """
    questions = load_questions(str(benchmark), data and Path(data), config, split, revision, limit)
    state, path = join_processes(options.get("device")), Path(out) if out else None
    if state.num_processes > 1:
        options["device"] = "cpu" if state.device.type == "cpu" else str(state.device)
    if path:
        check_results_file(path, [benchmark])
    loaded = CambrianP.from_pretrained(model, num_frames=num_frames, **options)
    described = describe_loaded(model, loaded.model.dtype, options)
    protocol = Protocol.of(loaded.processor, num_frames, fit, camera_tokens)
    tokens = max_new_tokens or (None if questions.tasks else ANSWER_TOKENS)
    settings = questions.description | {"model": described, "limit": limit}
    settings["protocol"] = vars(protocol) | {"max_new_tokens": tokens, "decoding": "greedy"}
    settings["frames_as"] = loaded.processor.layout.sends_frames_as
    with ExitStack() as stack:
        claim = results_file(path, default_stem(model, benchmark), settings)
        path = in_main_process(lambda: stack.enter_context(claim))
        log = AnswerLog(path.with_suffix(".log"), [described | {"name": None}, vars(protocol), library_versions()])
        if questions.tasks:
            from .lmms.model import CambrianPForLmms
            from .lmms.runner import run_lmms

            frames = protocol.frames, protocol.fit, protocol.camera_tokens
            wrapped = CambrianPForLmms(loaded, *frames, device=state.device.type, max_new_tokens=tokens, log=log)
            with redirect_stdout(sys.stderr):  # its log would mix with our results
                figures = run_lmms(wrapped, questions.tasks, limit, path)
        else:
            items = run_questions(loaded, questions.name, questions.questions[:limit], protocol, tokens or 0, log)
            figures = summarise(questions.name, items) | {"items": items}
        if not state.is_main_process:
            return None
        save_results(path, settings, figures, ["lmms-eval"] if questions.tasks else [])
    return Evaluation(path, settings, figures)
