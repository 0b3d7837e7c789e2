"""The `cambrian-p` command."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from .commands import annotate, app, batch, data, demo, evaluation, export, infer, serve, train
from .processing.files.spelling import nearest_name


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("cambrian-p", description="Ask a video questions, and get its camera's path.")
    parser.add_argument("--version", action="version", version=version("cambrian-p"))
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (demo, infer, batch, train, data, annotate, evaluation, export, app, serve):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    args, overrides = parser.parse_known_args(argv)
    if "overrides" in args:
        args.overrides = overrides
    elif overrides:
        nearest = nearest_name(overrides[0].partition("=")[0], _flags(parser, sys.argv[1:] if argv is None else argv))
        hint = f"; did you mean {nearest}?" if nearest else ""
        parser.error(f"unrecognized arguments: {' '.join(overrides)}{hint}")
    try:
        with _stopping_cleanly():
            return args.run(args) or 0
    except (ValueError, OSError, MemoryError, ImportError) as error:
        if args.traceback:
            raise
        print(f"cambrian-p: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """`kill` and job schedulers send SIGTERM, which by default ends Python without removing unfinished files."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _flags(parser: argparse.ArgumentParser, words: Sequence[str]) -> list[str]:
    """Those of the command that `words` name."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return _flags(next(action.choices[word] for word in words if word in action.choices), words)
    return [flag for action in parser._actions for flag in action.option_strings]
