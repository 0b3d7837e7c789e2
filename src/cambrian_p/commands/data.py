"""`data check`, `data import`, `data show`, `data questions` and `data synthesize`."""

import argparse
import json
import sys
from pathlib import Path

from ..inference.defaults import SMALL_MODEL
from .options import Commands, add_data_choice, positive, quieten

DATA_HELP = "a manifest, a data set's folder or Hub name, or a recipe"


def add_commands(commands: Commands) -> None:
    command = commands.add_parser("data", help="check, import, look at or generate training data and questions")
    actions = command.add_subparsers(required=True, metavar="ACTION")
    check = actions.add_parser("check", help="count the kinds of row, and list every bad one")
    check.add_argument("data", help=DATA_HELP)
    add_data_choice(check)
    check.add_argument("--json", action="store_true", help="print one JSON object")
    check.set_defaults(run=run_check)

    gather = actions.add_parser("import", help="write a manifest of the posed sequences in some folders")
    gather.add_argument("folders", nargs="+", type=Path, metavar="folder")
    gather.add_argument("--out", type=Path, required=True, metavar="FILE")
    gather.set_defaults(run=run_import)

    show = actions.add_parser("show", help="draw one sample as the model sees it")
    show.add_argument("data", help=DATA_HELP)
    add_data_choice(show)
    show.add_argument("--row", type=positive, default=1, help="counted from 1 (default: 1)")
    show.add_argument("--pose-only", action="store_true", help="as interleaving would add it: resampled and augmented")
    show.add_argument("--model", help=f"whose layout to use (default: the recipe's, or {SMALL_MODEL})")
    show.add_argument("--frames", type=positive, metavar="N")
    show.add_argument("--seed", type=int, default=0)
    show.add_argument("--out", type=Path, default=Path("sample.png"), metavar="FILE")
    show.set_defaults(run=run_show)

    ask = actions.add_parser("questions", help="write questions about the camera for any posed videos")
    ask.add_argument("source", type=Path, help="a manifest, a folder of posed sequences, or annotate's folder")
    add_data_choice(ask)
    ask.add_argument("--out", type=Path, required=True, metavar="FILE", help="held-out videos go to NAME-test.jsonl")
    ask.add_argument("--test-share", type=float, default=0.2, metavar="P", help="of the videos (default: %(default)s)")
    ask.add_argument("--frames", type=positive, default=32, metavar="N", help="as in 'frame 7 of 32' (default: 32)")
    ask.add_argument("--seconds", type=float, default=30, metavar="S", help="the longest clip (default: %(default)s)")
    ask.add_argument("--seed", type=int, default=0)
    ask.set_defaults(run=run_questions)

    make = actions.add_parser("synthesize", help="generate rooms: videos, poses and a manifest of questions")
    make.add_argument("--out", type=Path, required=True, metavar="DIR")
    make.add_argument("--rooms", type=positive, default=10, metavar="N", help="default: %(default)s")
    make.add_argument("--split", choices=("train", "test"), default="train", help="they share no room")
    make.add_argument("--seed", type=int, default=0, help="of the first room")
    make.add_argument("--seconds", type=float, default=1.4, help="of each video (default: what nano was trained on)")
    make.add_argument("--size", type=positive, nargs=2, default=(240, 320), metavar=("HEIGHT", "WIDTH"))
    make.add_argument("--depth", action="store_true", help="also write depth maps, as PNGs in millimetres")
    make.set_defaults(run=run_synthesize)


def _choice(args: argparse.Namespace) -> dict[str, str | None]:
    return {"split": args.split, "config": args.config, "root": args.root and str(args.root)}


def run_check(args: argparse.Namespace) -> int:
    from ..processing.datasets.manifest import describe_unused
    from ..recipes.data.checking import check_data

    report = check_data(args.data, **_choice(args))
    if args.json:
        print(json.dumps(report._asdict()))
    else:
        lines = [f"{count:>9,} {kind}" for kind, count in (report.rows | {"bad": len(report.bad_rows)}).items()]
        print(*lines, *describe_unused(set(report.unused_columns)), *report.bad_rows, sep="\n")
    return int(bool(report.bad_rows))


def run_import(args: argparse.Namespace) -> int:
    from ..processing.datasets.importing import write_manifest

    num_rows, num_left_out = write_manifest(args.folders, args.out)
    if num_rows:
        print(f"Wrote {num_rows} pose-only rows to {args.out}")
    return int(num_left_out > 0)


def run_show(args: argparse.Namespace) -> None:
    quieten()
    from ..recipes.inspection import show_row

    print(show_row(args.data, args.row, args.pose_only, args.model, args.frames, args.seed, args.out, **_choice(args)))
    print(f"Drew {args.out}", file=sys.stderr)


def run_questions(args: argparse.Namespace) -> None:
    from ..processing.datasets.questions.writing import QuestionSettings, write_questions
    from ..processing.datasets.storage import DataChoice

    if args.out.suffix.lower() != ".jsonl":
        raise ValueError(f"{args.out}: questions are written as JSON Lines; end the name with .jsonl.")
    settings = QuestionSettings(args.frames, args.seconds, args.test_share, args.seed)
    test_file, choice = args.out.with_stem(f"{args.out.stem}-test"), DataChoice(args.split, args.config, root=args.root)
    print(*write_questions(args.source.expanduser(), args.out, test_file, settings, choice), sep="\n")


def run_synthesize(args: argparse.Namespace) -> None:
    from ..processing.datasets.rooms.export import write_rooms

    seeds = range(args.seed, args.seed + args.rooms)
    num_rows = write_rooms(args.out, args.split, seeds, tuple(args.size), args.seconds, args.depth)
    print(f"Wrote {args.rooms} rooms and {num_rows} questions to {args.out / 'manifest.jsonl'}")
