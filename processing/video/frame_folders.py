"""Which files of a folder are a video's frames, in what order, and at what times."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from pathlib import Path, PureWindowsPath

import numpy as np

from ..files.suffixes import IMAGE_SUFFIXES

# Words in the names of pictures that data sets and tools keep beside the frames.
_NOT_FRAMES = {
    *("depth", "disp", "disparity", "mask", "normal", "conf", "confidence", "flow", "seg", "segmentation", "semantic"),
    *("instance", "label", "preview", "thumb", "thumbnail", "cover", "poster"),
}
logger = logging.getLogger(__name__)


def natural_key(name: str | Path) -> list[int | str]:
    """Sorts frame2 before frame10."""
    return [int(part) if i % 2 else part.lower() for i, part in enumerate(re.split(r"(\d+)", str(name)))]


def natural_order(names: Sequence[str]) -> list[int]:
    """The positions of the names when sorted. `0.25` comes before `0.5`, but `take1.9` before `take1.10`."""
    fractions = [digits for name in names for digits in re.findall(r"\d\.(\d+)", name)]
    # A decimal number ends in a zero only if it is padded to the width of the others.
    are_counters = len(set(map(len, fractions))) > 1 and any(len(one) > 1 and one[-1] == "0" for one in fractions)
    number = re.compile(r"(\d+)" if are_counters else r"(\d+(?:\.\d+)?)")

    def key(position: int) -> list[Decimal | str]:
        return [Decimal(part) if i % 2 else part.lower() for i, part in enumerate(number.split(names[position]))]

    return sorted(range(len(names)), key=key)


def list_images(folder: Path) -> list[Path]:
    names = sorted(name for name in os.listdir(folder) if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != ".")
    return [folder / names[position] for position in natural_order(names)]


def list_frames(folder: Path) -> list[Path]:
    """A folder's images, without the depth maps, masks and previews that lie among them."""
    files = list_images(folder)
    words = [{word.removesuffix("s") for word in re.findall("[a-z]+", file.stem.lower())} for file in files]
    telling = _NOT_FRAMES.difference(set.intersection(*words) if words else ())  # a word in every name tells nothing
    frames = [file for file, own in zip(files, words, strict=True) if not own & telling] or files
    if len(frames) < len(files):
        example = min(set(files) - set(frames)).name
        _warn_once(f"{folder}: {len(files) - len(frames)} pictures such as {example} are not frames, and are left out.")
    _check_one_series(folder, frames)
    return frames


def times_in_names(files: Sequence[Path]) -> list[float] | None:
    """In seconds, if the files are named by time as in TUM RGB-D (seconds) or EuRoC (nanoseconds)."""
    stems = [file.stem for file in files]
    if all(re.fullmatch(r"\d{19}", stem) for stem in stems):
        return [int(stem) / 1e9 for stem in stems]
    if all(re.fullmatch(r"\d+\.\d+", stem) for stem in stems):
        times = [float(stem) for stem in stems]
        return times if times == sorted(times) else None
    return None


def numbers_in_names(names: Sequence[str]) -> np.ndarray | None:
    """The last number of each name, if they all have one and no two are the same."""
    found = [re.search(r"(?<![\d.])(\d{1,9})\D*$", PureWindowsPath(name).stem) for name in names]
    numbers = [int(match[1]) for match in found if match]
    return np.array(numbers) if len(set(numbers)) == len(names) else None


def _check_one_series(folder: Path, files: Sequence[Path]) -> None:
    """Such as left and right views, or a JPEG and a PNG of each moment, would be read as one jumping video."""
    by_number: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for file in files:
        if numbers := re.findall(r"\d+", file.stem):
            by_number[tuple(numbers)].append(file.name)
    repeated = [names for names in by_number.values() if len(names) > 1]
    if len(repeated) > max(len(by_number) / 2, 1):
        raise ValueError(
            f"{folder} holds more than one series of pictures, such as {repeated[0][0]} and {repeated[0][1]}; keep one "
            "series in each folder."
        )


@lru_cache(maxsize=1024)  # training opens a folder for each of its rows
def _warn_once(message: str) -> None:
    logger.warning(message)
