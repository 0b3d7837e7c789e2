"""Options that several commands share."""

import argparse
import gc
import re
import sys
from logging import ERROR, getLogger
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..inference.defaults import DTYPES, QUANTIZATIONS

if TYPE_CHECKING:
    from ..inference.facade import CambrianP

Commands = argparse._SubParsersAction


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def seconds(text: str) -> float:
    """90, 1:30 or 0:01:30."""
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.removesuffix("s").split(":"))))


def numbers_or_file(words: list[str]) -> list[float] | str:
    """Numbers as people paste them, with or without commas and brackets. Anything else names a file."""
    from ..processing.files.tables import split_fields

    try:
        return [float(field) for field in split_fields(re.sub(r"[][()]", " ", " ".join(words)))]
    except ValueError:
        return " ".join(words)


def add_model_options(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--model", default=default, help=f"a folder, or a name on the Hub (default: {default})")
    parser.add_argument("--dtype", choices=DTYPES, default="auto", help="auto is the checkpoint's own")
    parser.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: a GPU if there is one)")
    parser.add_argument("--quantize", choices=QUANTIZATIONS, help="smaller weights, and slightly different results")
    parser.add_argument("--compile", action="store_true", help="compile the vision tower, which pays on long runs")
    parser.add_argument("--window", type=positive, metavar="N", help="frames in a pass for poses; fewer save memory")
    add_override_option(parser)


def add_override_option(parser: argparse.ArgumentParser) -> None:
    help = "override a key of the authors' config.json"
    parser.add_argument("--set", type=_setting, action="append", dest="settings", metavar="KEY=VALUE", help=help)


def _setting(text: str) -> tuple[str, object]:
    import yaml

    key, is_whole, value = text.partition("=")
    if not is_whole:
        raise argparse.ArgumentTypeError(f"write KEY=VALUE, not {text}")
    return key, yaml.safe_load(value)


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those of `CambrianP.from_pretrained` that the command has."""
    names = ("dtype", "device", "quantize", "compile", "window")
    return {key: value for key, value in vars(args).items() if key in names} | overridden_settings(args)


def overridden_settings(args: argparse.Namespace) -> dict[str, object]:
    if settings := dict(vars(args).get("settings") or ()):
        from ..modeling_cambrian_p.checkpoints.released import OVERRIDABLE
        from ..processing.files.spelling import check_names

        check_names(settings, OVERRIDABLE, "setting")
    return settings


def quieten() -> None:
    """Leave standard error to our own messages, and to progress bars where a person is watching."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    getLogger("bitsandbytes").setLevel(ERROR)  # PEFT imports it, and it warns about kernels that we do not use
    if not sys.stderr.isatty():
        logging.disable_progress_bar()


def import_inference() -> type["CambrianP"]:
    gc.disable()  # the imports make a million lasting objects, and collecting among them is a quarter of the start-up
    quieten()
    from ..inference.facade import CambrianP

    gc.freeze()
    gc.enable()
    return CambrianP


def load_model(args: argparse.Namespace, num_frames: int | None = None) -> "CambrianP":
    """`num_frames` is the most that one pass will get, if the command knows."""
    return import_inference().from_pretrained(args.model, num_frames=num_frames, **model_options(args))


def add_data_choice(parser: argparse.ArgumentParser, usual_split: str = "train") -> None:
    parser.add_argument("--split", help=f"of a data set that has several (default: {usual_split})")
    parser.add_argument("--config", help="of a data set on the Hub that has several")
    parser.add_argument("--root", type=Path, metavar="DIR", help="where a manifest's media are, if not beside it")
