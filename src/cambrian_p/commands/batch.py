"""`batch`."""

import argparse
import sys
from pathlib import Path

from ..inference.defaults import ASK_MODEL, MAX_NEW_TOKENS, POSE_MODEL
from .options import Commands, add_data_choice, add_model_options, import_inference, model_options, positive


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("batch", help="answers and paths for a folder or a manifest of videos")
    parser.add_argument("source", type=Path, metavar="FOLDER_OR_MANIFEST")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the same command resumes there")
    parser.add_argument("--question", action="extend", nargs="+", default=[], metavar="Q", help="about every video")
    parser.add_argument("--poses", action="store_true", help="also save each video's path")
    parser.add_argument("--no-refine", dest="refine", action="store_false", help="give the model's own paths")
    parser.add_argument("--frames", type=positive, metavar="N", help="for answers (default: as in training)")
    parser.add_argument("--max-new-tokens", type=positive, default=MAX_NEW_TOKENS, metavar="K")
    add_model_options(parser, f"{ASK_MODEL}, or {POSE_MODEL} for paths alone")
    add_data_choice(parser, "test, or else validation")
    parser.set_defaults(run=run, model=None)


def run(args: argparse.Namespace) -> int:
    """The status is 1 only if nothing succeeded."""
    import_inference()
    from ..inference.batch.run import run_batch
    from ..processing.datasets.storage import DataChoice

    options = {name: vars(args)[name] for name in ("poses", "model", "max_new_tokens", "refine")} | model_options(args)
    choice = DataChoice(args.split, args.config, is_held_out=True, root=args.root)
    results = run_batch(args.source, args.out, args.question, num_frames=args.frames, choice=choice, **options)
    if results is None:
        return 0
    failed, cut_off = (sum(bool(result[key]) for result in results) for key in ("error", "cut_off"))
    print(f"Wrote {len(results):,} results to {args.out / 'results.jsonl'}; {failed:,} have an error")
    if cut_off:
        print(
            f"{cut_off:,} answers were cut off at {args.max_new_tokens} tokens; raise --max-new-tokens.",
            file=sys.stderr,
        )
    return int(failed == len(results))
