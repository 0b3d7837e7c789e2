"""`train`."""

import argparse

from .options import Commands, quieten


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser(
        "train",
        help="run a training recipe",
        usage="%(prog)s RECIPE [--dry-run] [--key value ...]",
        description="Any key of the recipe can be overridden, for example --datasets mine.jsonl --num_frames 8.",
        allow_abbrev=False,
    )
    parser.add_argument("recipe", help="a YAML file, or a built-in recipe such as smolvlm2-cpu")
    parser.add_argument("--dry-run", action="store_true", help="check data and settings, without loading weights")
    parser.set_defaults(run=run, overrides=[])


def run(args: argparse.Namespace) -> None:
    from ..recipes.settings import read_recipe

    read_recipe(args.recipe)  # a wrong name is reported before the slow imports
    quieten()
    from ..recipes.train import train

    train(args.recipe, args.overrides, args.dry_run)
