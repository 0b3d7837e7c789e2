"""`app`."""

import argparse
import sys
from pathlib import Path

from ..inference.defaults import ASK_MODEL, SMALL_MODEL
from ..processing.extras import require_extra
from .options import Commands, add_model_options, import_inference, model_options, positive


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("app", help="a local web page: questions about a video, and its path in 3-D")
    add_model_options(parser, f"{ASK_MODEL} on an NVIDIA GPU, and otherwise {SMALL_MODEL}")
    parser.add_argument("--frames", type=positive, metavar="N", help="for answers (default: as in training)")
    parser.add_argument("--port", type=positive, help="default: the first free one from 7860")
    parser.add_argument("--max-upload-mb", type=positive, default=500, metavar="MB", help="default: %(default)s")
    parser.add_argument("--space", type=Path, metavar="DIR", help="write the page as a Hugging Face Space instead")
    parser.set_defaults(run=run, model=None)


def run(args: argparse.Namespace) -> None:
    for module in ("fastapi", "uvicorn", "plotly"):
        require_extra("app", module, "The web page")
    if args.space:
        from ..app.space import write_space

        write_space(args.space, args.model, model_options(args), args.frames, args.max_upload_mb)
        print(f"Wrote a Space to {args.space}", file=sys.stderr)
        return
    import_inference()
    from ..app.server import serve

    serve(args.model, model_options(args), args.frames, args.max_upload_mb, port=args.port)
