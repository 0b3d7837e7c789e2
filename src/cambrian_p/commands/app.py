"""`app`."""

import argparse
import sys
from pathlib import Path

from ..inference.defaults import ASK_MODEL
from ..processing.extras import require_extra
from .options import Commands, add_model_options, load_model, model_options, positive


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("app", help="a local web page: questions about a video, and its path in 3-D")
    add_model_options(parser, ASK_MODEL)
    parser.add_argument("--frames", type=positive, metavar="N", help="for answers (default: as in training)")
    parser.add_argument("--port", type=positive, help="default: the first free one from 7860")
    parser.add_argument("--max-upload-mb", type=positive, default=500, metavar="MB", help="default: %(default)s")
    parser.add_argument("--space", type=Path, metavar="DIR", help="write the page as a Hugging Face Space instead")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    require_extra("app", "gradio", "The web page")
    if args.space:
        from ..app.space import write_space

        write_space(args.space, args.model, model_options(args), args.frames, args.max_upload_mb)
        print(f"Wrote a Space to {args.space}", file=sys.stderr)
        return
    if (args.port or 0) > 65535:
        raise ValueError(f"There is no port {args.port}; choose one up to 65535.")
    from ..app.server import serve

    model = load_model(args, args.frames)
    serve(model, args.model, num_frames=args.frames, max_upload_mb=args.max_upload_mb, port=args.port)
