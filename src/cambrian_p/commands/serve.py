"""`serve`."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path

from ..inference.defaults import ASK_MODEL, public_name
from ..processing.extras import require_extra
from ..processing.files.text import read_text
from ..processing.listening import LOOPBACK, address_of, is_loopback, listen
from ..server.limits import ServerSettings
from .options import Commands, add_model_options, load_model, positive


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("serve", help="answer other programs through OpenAI's chat API")
    add_model_options(parser, ASK_MODEL)
    parser.add_argument("--host", default=LOOPBACK, help="any but the default needs a key (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    key = parser.add_mutually_exclusive_group()
    key.add_argument("--api-key", metavar="KEY", help="that clients must send")
    key.add_argument("--api-key-file", type=Path, metavar="FILE", help="the same, hidden from the list of processes")
    parser.add_argument("--media-dir", type=Path, metavar="DIR", help="clients may name the files in it")
    parser.add_argument("--frames", type=positive, metavar="N", help="of each video (default: as in training)")
    for flag, help in (
        ("--max-frames", "frames and images in one request"),
        ("--max-body-mb", "the size of one request"),
        ("--max-queue", "requests that may wait or run"),
        ("--cache-mb", "memory for the videos that it has seen"),
    ):
        default = getattr(ServerSettings, flag[2:].replace("-", "_"))
        parser.add_argument(flag, type=positive, default=default, metavar="N", help=f"{help} (default: {default})")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    require_extra("serve", "fastapi", "The server")
    require_extra("serve", "uvicorn", "The server")
    if args.api_key_file:
        args.api_key = read_text(args.api_key_file).strip()
    if args.api_key == "" or (args.api_key is None and not is_loopback(args.host)):
        raise ValueError(f"Others could reach {args.host!r}; give a key that is not empty, with --api-key-file.")
    if args.media_dir and not args.media_dir.is_dir():
        raise FileNotFoundError(f"{args.media_dir}: no such folder; correct --media-dir.")
    settings = ServerSettings(**{field.name: vars(args)[field.name] for field in fields(ServerSettings)})
    with listen(args.host, [args.port]) as listener:
        model = load_model(args, args.frames)
        import uvicorn

        from ..server.api import build_api

        api = build_api(model, public_name(args.model), settings)
        print(f"{address_of(listener)}/v1", flush=True)
        print("Give that address to an OpenAI client as its base_url. Ctrl+C stops the server.", file=sys.stderr)
        uvicorn.Server(uvicorn.Config(api, log_level="warning", timeout_graceful_shutdown=1)).run([listener])
