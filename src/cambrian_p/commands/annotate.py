"""`annotate`."""

import argparse
import json
import os
import re
import sys
from contextlib import closing
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from ..defaults import DTYPES
from ..extras import require_extra
from ..processing.annotation.settings import CUT_RULES, ENGINES, AnnotationSettings
from .options import load_model, numbers_or_file, positive


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("annotate", help="turn ordinary videos into pose training data")
    parser.add_argument("videos", nargs="+", type=Path, metavar="VIDEOS", help="files, folders or QA manifests")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the same command resumes there")
    parser.add_argument("--root", type=Path, metavar="DIR", help="where a manifest's media are, if not beside it")
    parser.add_argument("--json", action="store_true", help="print the summary as one JSON object")

    def group(title: str) -> Any:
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


def _engine(args: argparse.Namespace) -> Any:
    if args.engine == "vipe":
        from ..processing.annotation.vipe_engine import vipe

        return vipe(args.vipe_command, args.vipe_pipeline)
    from ..processing.annotation.engine import measured_poses

    return measured_poses


def _screener(args: argparse.Namespace) -> Any:
    if args.screen == "none":
        return None
    from ..screening import Screener

    try:
        return Screener(
            load_model(argparse.Namespace(**vars(args), model=args.screen), args.screen_frames), args.screen_frames
        )
    except (ValueError, OSError, MemoryError) as error:
        raise ValueError(
            f"{str(error).rstrip('.')}. Name another model with --screen, or use --screen none."
        ) from error


def run_annotate(args: argparse.Namespace) -> None:
    require_extra("annotate", "psutil", "Annotating")
    from tqdm import tqdm

    from ..processing.annotation.inputs import Inputs
    from ..processing.annotation.pipeline import Pipeline, unfinished
    from ..processing.annotation.records import OutputFolder
    from ..processing.annotation.report import printable, summary_table, write_results

    args.screen = "none" if args.screen.lower() == "none" else args.screen
    settings = AnnotationSettings(**{field.name: vars(args)[field.name] for field in fields(AnnotationSettings)})
    out = OutputFolder(args.out, settings)
    inputs = Inputs(
        [path.expanduser() for path in args.videos],
        out,
        args.root,
        args.intrinsics and numbers_or_file(args.intrinsics),
        args.frame_rate,
    )
    if not (jobs := inputs.jobs()):
        raise ValueError(
            f"{args.videos[0]} has no row with a video and without poses, so there is nothing to annotate."
        )
    share = jobs[args.shard]
    work = unfinished(share, out, args.retry_failed)
    pipeline = Pipeline(out, _engine(args), _screener(args), args.timeout) if work else None
    out.claim()
    if pipeline:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        workers = min(args.workers or (1 if args.engine == "vipe" else cores), len(work))
        bar = tqdm(desc="Annotating", total=len(share), initial=len(share) - len(work), unit="clip", disable=None)
        with bar, closing(pipeline.run(work, workers)) as records:
            for number, record in enumerate(records, len(share) - len(work)):
                name = str(out.locate(record.video)).removeprefix(os.getcwd() + os.sep)
                line = f"[{number + 1}/{len(share)}] {name}: {record.verdict}, {record.reason} ({record.detail})"
                bar.write(printable(line), sys.stderr)
                bar.update()

    summary = write_results(inputs, jobs)
    if args.json:
        print(json.dumps(summary))
        return
    print(summary_table(summary))
    rows = " and ".join(f"{count:,} {kind}" for kind, count in summary["rows"].items())
    print(f"Wrote {args.out / 'manifest.jsonl'} (rows: {rows}), verdicts.jsonl and contact-sheet.png")
    if absent := summary["absent"]:
        where = printable(str(out.locate(absent[0])))
        print(f"{len(absent):,} earlier videos are gone, such as {where}. Their rows stay; name their new place.")
    if summary["waiting"]:
        print(f"{summary['waiting']:,} clips are left to other shards; the last to finish completes these files.")
    if any(counts["failed"] for counts in summary["sources"].values()):
        print("Add --retry-failed to try the failed clips again.")
