"""`export`."""

import argparse
import sys
from pathlib import Path

from ..inference.defaults import DTYPES
from .options import Commands, add_override_option, overridden_settings, quieten


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("export", help="write a model as one folder for the Hub, with a model card")
    parser.add_argument("model", help="a run's folder, any other checkpoint, a name on the Hub, or nano")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--backbone-only", action="store_true", help="the stock model alone, without poses")
    parser.add_argument("--dtype", choices=DTYPES, default="auto", help="auto is the checkpoint's own")
    parser.add_argument("--license", metavar="ID", help="for the model card, such as mit (default: the base model's)")
    parser.add_argument("--push-to-hub", metavar="USER/NAME", help="also upload it; a new repository is private")
    add_override_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    quieten()
    from ..export.folder import export_model
    from ..export.upload import upload

    export_model(args.model, args.out, args.backbone_only, args.dtype, args.license, **overridden_settings(args))
    print(f"Wrote {args.out}; read its README.md before you publish it", file=sys.stderr)
    if args.push_to_hub:
        print(upload(args.out, args.push_to_hub))
