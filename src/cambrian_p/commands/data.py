"""`data check`, `data import`, `data show` and `data synthesize`."""

import argparse
import json
import sys
from pathlib import Path

from ..inference.defaults import SMALL_MODEL
from .options import Commands, positive, quieten

DATA_HELP = "a manifest, a data set folder, or a recipe"


def add_commands(commands: Commands) -> None:
    command = commands.add_parser("data", help="check, import, look at or generate training data")
    actions = command.add_subparsers(required=True, metavar="ACTION")
    check = actions.add_parser("check", help="count the kinds of row, and list every bad one")
    check.add_argument("data", help=DATA_HELP)
    check.add_argument("--json", action="store_true", help="print one JSON object")
    check.set_defaults(run=run_check)

    gather = actions.add_parser("import", help="write a manifest of the posed sequences in some folders")
    gather.add_argument("folders", nargs="+", type=Path, metavar="folder")
    gather.add_argument("--out", type=Path, required=True, metavar="FILE")
    gather.set_defaults(run=run_import)

    show = actions.add_parser("show", help="draw one sample as the model sees it")
    show.add_argument("data", help=DATA_HELP)
    show.add_argument("--row", type=positive, default=1, help="counted from 1 (default: 1)")
    show.add_argument("--pose-only", action="store_true", help="as interleaving would add it: resampled and augmented")
    show.add_argument("--model", help=f"whose layout to use (default: the recipe's, or {SMALL_MODEL})")
    show.add_argument("--frames", type=positive, metavar="N")
    show.add_argument("--seed", type=int, default=0)
    show.add_argument("--out", type=Path, default=Path("sample.png"), metavar="FILE")
    show.set_defaults(run=run_show)

    make = actions.add_parser("synthesize", help="generate rooms: videos, poses and a manifest of questions")
    make.add_argument("--out", type=Path, required=True, metavar="DIR")
    make.add_argument("--rooms", type=positive, default=10, metavar="N", help="default: %(default)s")
    make.add_argument("--split", choices=("train", "test"), default="train", help="they share no room")
    make.add_argument("--seed", type=int, default=0, help="of the first room")
    make.add_argument("--seconds", type=float, default=1.4, help="of each video (default: what nano was trained on)")
    make.add_argument("--size", type=positive, nargs=2, default=(240, 320), metavar=("HEIGHT", "WIDTH"))
    make.add_argument("--depth", action="store_true", help="also write depth maps, as PNGs in millimetres")
    make.set_defaults(run=run_synthesize)


def run_check(args: argparse.Namespace) -> int:
    from ..processing.datasets.manifest import describe_unused
    from ..recipes.data.checking import check_data

    report = check_data(args.data)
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

    print(show_row(args.data, args.row, args.pose_only, args.model, args.frames, args.seed, args.out))
    print(f"Drew {args.out}", file=sys.stderr)


def run_synthesize(args: argparse.Namespace) -> None:
    from ..processing.datasets.rooms.export import write_rooms

    seeds = range(args.seed, args.seed + args.rooms)
    num_rows = write_rooms(args.out, args.split, seeds, tuple(args.size), args.seconds, args.depth)
    print(f"Wrote {args.rooms} rooms and {num_rows} questions to {args.out / 'manifest.jsonl'}")
