"""`data check`, `data import`, `data show` and `data synthesize`."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from ..defaults import SMALL_MODEL
from .options import positive, quieten

DATA_HELP = "a manifest, a data set folder, or a recipe"


def add_commands(commands: Any) -> None:
    actions = commands.add_parser("data", help="check, import, look at or generate training data").add_subparsers(
        required=True, metavar="ACTION"
    )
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


def _recipe(data: str) -> dict[str, Any]:
    from ..recipes.settings import read_recipe, recipe_names

    is_recipe = data.lower().endswith((".yaml", ".yml")) or (data in recipe_names() and not Path(data).exists())
    return read_recipe(data) if is_recipe else {"datasets": [data]}


def _mixture(recipe: dict[str, Any]) -> Any:
    from ..recipes.mixture import dataset_settings, load_mixture

    return load_mixture(dataset_settings(recipe.get("datasets", [])), recipe.get("seed", 42))


def run_check(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from ..processing.datasets.manifest import describe_unused
    from ..recipes.checking import bad_rows
    from ..recipes.mixture import count_kinds

    mixture = _mixture(_recipe(args.data))
    rows = (json.loads(row["row"]) for row in tqdm(mixture.table, "Checking", unit="row", leave=False, disable=None))
    problems = list(dict.fromkeys([*mixture.bad_rows, *bad_rows(rows)]))
    counts = count_kinds(mixture.table) | mixture.notes
    if args.json:
        print(json.dumps({"rows": counts, "bad_rows": problems, "unused_columns": sorted(mixture.unused_keys)}))
    else:
        lines = [f"{count:>9,} {kind}" for kind, count in (counts | {"bad": len(problems)}).items()]
        print(*lines, *describe_unused(mixture.unused_keys), *problems, sep="\n")
    if not len(mixture.table) and not problems:
        raise ValueError(f"{args.data} has no rows; see docs/data.md for a manifest's form.")
    return int(bool(problems))


def run_import(args: argparse.Namespace) -> int:
    from ..processing.datasets import find_posed_clips, read_posed_clip
    from ..processing.files import write_text
    from ..processing.outputs import check_output

    check_output(args.out)
    lines, failures = [], 0
    for folder in args.folders:
        if not (found := list(find_posed_clips(folder))):
            raise ValueError(f"{folder} holds no posed sequence in a known layout; see docs/data.md.")
        for path in found:
            try:
                clip = read_posed_clip(path)
            except (ValueError, OSError) as error:
                print(f"Left out {path}: {error}", file=sys.stderr)
                failures += 1
                continue
            relative = Path(os.path.relpath(path.resolve(), args.out.parent.resolve())).as_posix()
            row = {"video": relative, "poses": relative, "is_metric": clip.is_metric, "source": clip.format}
            lines.append(json.dumps(row, ensure_ascii=False) + "\n")
            print(f"{path}: {clip.format}, {len(clip)} of {len(clip.frames)} frames posed", file=sys.stderr)
    if lines:
        write_text(args.out, "".join(lines))
        print(f"Wrote {len(lines)} pose-only rows to {args.out}")
    return int(failures > 0)


def run_show(args: argparse.Namespace) -> None:
    from ..processing.outputs import check_picture

    check_picture(args.out)
    quieten()
    import numpy as np

    from .. import auto  # noqa: F401
    from ..recipes.arguments import CambrianPTrainingConfig
    from ..recipes.inspection import show
    from ..recipes.models import load_processor
    from ..recipes.settings import build

    recipe = _recipe(args.data) | ({"num_frames": args.frames} if args.frames else {})
    mixture = _mixture(recipe)
    if args.row > len(mixture.table):
        raise ValueError(f"{args.data} has {len(mixture.table)} readable rows, so no row {args.row}.")
    row = json.loads(mixture.table[args.row - 1]["row"])
    if args.pose_only and "poses" not in row:
        raise ValueError(f"{row['origin']} has no poses; leave out --pose-only.")
    settings = build(CambrianPTrainingConfig, recipe, args.data)
    examples = settings.examples(load_processor(args.model or settings.model_name_or_path or SMALL_MODEL, settings))
    print(show(examples, row, args.pose_only, np.random.default_rng(args.seed), args.out))
    print(f"Drew {args.out}", file=sys.stderr)


def run_synthesize(args: argparse.Namespace) -> None:
    from tqdm import trange

    from ..processing.files import write_text
    from ..processing.outputs import check_output
    from ..processing.rooms.export import check_room_files, write_room
    from ..processing.rooms.room import Room

    check_output(manifest := args.out / "manifest.jsonl")
    check_room_files(args.out, args.split, range(args.seed, args.seed + args.rooms))
    rows = []
    for seed in trange(args.seed, args.seed + args.rooms, desc="Rendering", unit="room", leave=False, disable=None):
        rows += write_room(Room(args.split, seed, tuple(args.size), args.seconds), args.out, args.depth)
    write_text(manifest, "".join(json.dumps(row) + "\n" for row in rows))
    print(f"Wrote {args.rooms} rooms and {len(rows)} questions to {manifest}")
