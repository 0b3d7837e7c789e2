"""`annotate`."""

import argparse
import json
import re
import sys
from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..inference.defaults import DTYPES
from ..processing.annotation.settings import CUT_RULES, ENGINES, AnnotationSettings
from .options import Commands, add_data_choice, load_model, numbers_or_file, positive

if TYPE_CHECKING:
    from ..inference.screening import Screener
    from ..processing.annotation.records import OutputFolder


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("annotate", help="turn ordinary videos into pose training data")
    parser.add_argument("videos", nargs="+", type=Path, metavar="VIDEOS", help="files, folders or QA manifests")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the same command resumes there")
    add_data_choice(parser)
    parser.add_argument("--questions", action="store_true", help="also write camera questions: train.jsonl, test.jsonl")
    parser.add_argument("--json", action="store_true", help="print the summary as one JSON object")

    def group(title: str) -> Callable[..., None]:
        def add(flag: str, help: str, **options: Any) -> None:
            shown = flag[2:].replace("-", "_") in asdict(AnnotationSettings()) or "default" in options
            arguments.add_argument(flag, help=help + " (default: %(default)s)" * shown, **options)

        arguments = parser.add_argument_group(title)
        return add

    add = group("cuts")
    add("--cuts", "the detector; the paper's also fires on fast motion", choices=CUT_RULES)
    add("--keep-shots", "keep each long-enough shot of an edited video", action="store_true")
    add("--min-seconds", "the shortest clip or shot", type=float, metavar="S")
    add = group("screening")
    add("--screen", "a video model, or none", metavar="MODEL")
    add("--screen-frames", "how many frames it sees", type=positive, metavar="N")
    add("--screen-threshold", "reject where the probability of yes is higher", type=float, metavar="P")
    add("--dtype", "auto is the checkpoint's own", choices=DTYPES, default="auto")
    add("--device", "cpu, cuda, cuda:1 or mps (default: a GPU if there is one)")
    add = group("poses")
    add("--engine", "vipe needs CUDA and an environment of its own", choices=ENGINES)
    add("--fps", "frames to pose in each second", type=float, metavar="R")
    add("--intrinsics", "fx fy cx cy in pixels of the upright frames, or a text file", nargs="+", metavar="K")
    add("--frame-rate", "frames a second of the folders of frames", type=float, metavar="R")
    add("--vipe-command", "ViPE's program", default="vipe", metavar="PATH")
    add("--vipe-pipeline", "ViPE's preset", metavar="NAME")
    add = group("quality")
    add("--min-posed", "the least share of those frames that must get a pose", type=float, metavar="P")
    add("--min-fov-deg", "the narrowest plausible view across the longer side", type=float, metavar="A")
    add("--max-fov-deg", "the widest", type=float, metavar="A")
    add = group("running")
    add("--workers", "clips at once (default: one for each core, or one for ViPE)", type=positive, metavar="N")
    add("--shard", "do the I-th of N shares of the clips, counted from 1", type=_shard, default="1/1", metavar="I/N")
    add("--timeout", "seconds for a step on a minute of video", type=positive, default=900, metavar="S")
    add("--retry-failed", "try again what was unreadable, crashed or timed out", action="store_true")
    parser.set_defaults(run=run_annotate, **asdict(AnnotationSettings()))


def _shard(text: str) -> slice:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)) or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"write 1/4 to 4/4 for four machines, not {text}")
    return slice(int(match[1]) - 1, None, int(match[2]))


def _screener(args: argparse.Namespace) -> "Screener | None":
    if args.screen == "none":
        return None
    try:
        model = load_model(argparse.Namespace(**vars(args), model=args.screen), args.screen_frames)
        from ..inference.screening import Screener

        return Screener(model, args.screen_frames)
    except (ValueError, OSError, MemoryError) as error:
        cause = str(error).rstrip(".")
        raise ValueError(f"{cause}. Name another model with --screen, or use --screen none.") from error


def run_annotate(args: argparse.Namespace) -> None:
    from ..processing.annotation.inputs import Inputs
    from ..processing.annotation.pipeline import annotate
    from ..processing.annotation.records import OutputFolder
    from ..processing.datasets.questions.writing import QuestionSettings, check_question_files, write_questions
    from ..processing.datasets.storage import DataChoice

    args.screen = "none" if args.screen.lower() == "none" else args.screen
    settings = AnnotationSettings(**{field.name: vars(args)[field.name] for field in fields(AnnotationSettings)})
    out, intrinsics = OutputFolder(args.out, settings), args.intrinsics and numbers_or_file(args.intrinsics)
    choice = DataChoice(args.split, args.config, root=args.root)
    inputs = Inputs([path.expanduser() for path in args.videos], out, choice, intrinsics, args.frame_rate)
    running = args.vipe_command, args.shard, args.workers, args.timeout, args.retry_failed
    question_files = args.out / "train.jsonl", args.out / "test.jsonl"
    if args.questions:
        check_question_files(*question_files)
    summary = annotate(inputs, lambda: _screener(args), *running)
    if args.json:
        print(json.dumps(summary))
    else:
        _print_summary(summary, args.out, out)
    if args.questions and not summary["waiting"]:  # the last shard to finish writes them
        report = write_questions(out.manifest, *question_files, QuestionSettings())
        print(*report, sep="\n", file=sys.stderr if args.json else sys.stdout)


def _print_summary(summary: dict[str, Any], folder: Path, out: "OutputFolder") -> None:
    from ..processing.annotation.report import printable, summary_table

    print(summary_table(summary))
    rows = " and ".join(f"{count:,} {kind}" for kind, count in summary["rows"].items())
    print(f"Wrote {folder / 'manifest.jsonl'} (rows: {rows}), verdicts.jsonl and contact-sheet.png")
    if absent := summary["absent"]:
        where = printable(str(out.locate(absent[0])))
        print(f"{len(absent):,} earlier videos are gone, such as {where}. Their rows stay; name their new place.")
    if summary["waiting"]:
        print(f"{summary['waiting']:,} clips are left to other shards; the last to finish completes these files.")
    if any(counts["failed"] for counts in summary["sources"].values()):
        print("Add --retry-failed to try the failed clips again.")
