"""Anything that frames can be read from, behind one interface."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
T = TypeVar("T")
FrameLoader = Callable[[], np.ndarray]


class FrameSource:
    """Upright RGB frames `(height, width, 3)`, uint8, read on demand."""

    name: str
    timestamps: np.ndarray  # seconds
    has_clock = True  # if not, frames count as one second apart

    def __len__(self) -> int:
        return len(self.timestamps)

    @cached_property
    def size_hw(self) -> tuple[int, int]:
        return next(self.loaders([0]))().shape[:2]

    @property
    def duration(self) -> float:
        return float(self.timestamps[-1] - self.timestamps[0]) * len(self) / max(len(self) - 1, 1)

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        """For each of the rising `indices`, the part of reading it that any thread may do."""
        raise NotImplementedError

    def files(self, indices: np.ndarray) -> list[Path]:
        """The image files that these frames are; none if they are not files."""
        return []

    def sizes_hw(self, indices: np.ndarray) -> np.ndarray:
        """`(frames, 2)`. Only separate images can differ in size."""
        return np.tile(self.size_hw, (len(indices), 1))

    def stream(self, indices: Sequence[int], convert: Callable[[int, np.ndarray], T]) -> Iterator[T]:
        """`convert(index, frame)` for rising `indices`. Only a few whole frames are in memory at a time."""
        jobs = zip(indices, self.loaders(indices), strict=True)
        if self.size_hw[0] * self.size_hw[1] < 100_000:  # threads would cost more than they save
            yield from (convert(index, load()) for index, load in jobs)
            return
        threads = min(os.cpu_count() or 1, 8)
        with ThreadPoolExecutor(threads) as pool:
            pending: deque[Future[T]] = deque()
            for job in jobs:
                pending.append(pool.submit(lambda index, load: convert(index, load()), *job))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def read(self, indices: Sequence[int] | np.ndarray, convert: Callable[[int, np.ndarray], T]) -> list[T]:
        """`stream` for indices in any order, with repeats."""
        rising, order = np.unique(self.checked(indices), return_inverse=True)
        converted = list(self.stream(rising.tolist(), convert))
        return [converted[position] for position in order]

    def checked(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        array = np.asarray(indices)
        if array.ndim != 1 or not len(array) or array.dtype.kind not in "iu":
            raise ValueError(f"{self.name}: frame indices must be a list of one or more whole numbers.")
        if len(outside := array[(array < 0) | (array >= len(self))]):
            raise ValueError(f"{self.name} has no frame {outside[0]}; its frames are 0 to {len(self) - 1}.")
        return array.astype(np.int64)


class ImageSequence(FrameSource):
    """Image files, Pillow images or arrays. Data sets whose poses describe the stored pixels set `use_exif=False`."""

    def __init__(self, images: Any, name: str, timestamps: Any = None, use_exif: bool = True) -> None:
        if not len(images):
            raise ValueError(f"{name} has no frames; give a video file, or images ({', '.join(IMAGE_SUFFIXES)}).")
        if timestamps is not None and len(timestamps) != len(images):
            raise ValueError(f"{name} has {len(images)} frames but {len(timestamps)} times; give one for each.")
        self.images, self.name, self.use_exif = images, name, use_exif
        self.has_clock = timestamps is not None
        self.timestamps = np.asarray(range(len(images)) if timestamps is None else timestamps, dtype=np.float64)

    @classmethod
    def from_folder(cls, folder: Path, use_exif: bool = True) -> "ImageSequence":
        files = list_images(folder)
        if files and all(re.fullmatch(r"\d+\.\d+", file.stem) for file in files):  # named by time, as in TUM RGB-D
            files.sort(key=lambda file: float(file.stem))
            return cls(files, str(folder), [float(file.stem) for file in files], use_exif)
        return cls(files, str(folder), use_exif=use_exif)

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        return (partial(to_rgb, self.images[index], self.use_exif) for index in indices)

    def files(self, indices: np.ndarray) -> list[Path]:
        images = [self.images[index] for index in indices]
        return [Path(image) for image in images] if all(isinstance(one, str | os.PathLike) for one in images) else []

    def sizes_hw(self, indices: np.ndarray) -> np.ndarray:
        return np.array([self._size_hw(self.images[index]) for index in indices]).reshape(-1, 2)

    def _size_hw(self, image: Any) -> tuple[int, ...]:
        if not isinstance(image, str | os.PathLike):
            return to_rgb(image, self.use_exif).shape[:2]
        with Image.open(image) as opened:  # the header is enough
            is_on_its_side = self.use_exif and opened.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return opened.size if is_on_its_side else opened.size[::-1]


class Selection(FrameSource):
    """Some of another source's frames, by rising index."""

    def __init__(self, source: FrameSource, indices: np.ndarray) -> None:
        self.source, self.indices, self.name = source, indices, source.name
        self.timestamps, self.has_clock = source.timestamps[indices], source.has_clock

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        return self.source.loaders(self.indices[list(indices)].tolist())

    def files(self, indices: np.ndarray) -> list[Path]:
        return self.source.files(self.indices[indices])

    def sizes_hw(self, indices: np.ndarray) -> np.ndarray:
        return self.source.sizes_hw(self.indices[indices])


class DecordFrames(FrameSource):
    def __init__(self, reader: Any) -> None:
        self.reader, self.name = reader, "The decord.VideoReader"
        starts = np.asarray(reader.get_frame_timestamp(range(len(reader))), dtype=np.float64)[:, 0]
        self.timestamps = starts - starts[0]

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        for start in range(0, len(indices), 8):
            batch = self.reader.get_batch(list(indices[start : start + 8]))
            # Its type depends on decord's global bridge.
            yield from (partial(to_rgb, frame) for frame in (batch.asnumpy() if hasattr(batch, "asnumpy") else batch))


def natural_key(name: str | Path) -> list[int | str]:
    """Sorts frame2 before frame10."""
    return [int(part) if i % 2 else part.lower() for i, part in enumerate(re.split(r"(\d+)", str(name)))]


def list_images(folder: Path) -> list[Path]:
    names = (name for name in os.listdir(folder) if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != ".")
    return [folder / name for name in sorted(names, key=natural_key)]


def to_rgb(image: Any, use_exif: bool = True) -> np.ndarray:
    """A path, a Pillow image, or an array with channels first or last, as `(height, width, 3)` uint8."""
    if isinstance(image, str | os.PathLike):
        try:
            with Image.open(image) as opened:
                return to_rgb(opened, use_exif)
        except OSError as error:
            raise ValueError(f"{image} is not a readable image ({error.strerror or error}); replace it.") from error
    if isinstance(image, Image.Image):
        if use_exif and image.getexif():
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):  # Pillow would clip these, not scale them
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))

    array = np.asarray(image.cpu() if hasattr(image, "cpu") else image)
    if array.ndim == 3 and array.shape[0] == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(
            f"Got a frame of shape {array.shape} and type {array.dtype}; give (height, width, 3) as uint8, or as "
            "floats from 0 to 1."
        )
    array = np.atleast_3d(array)
    return array.repeat(3, axis=2) if array.shape[2] == 1 else array[..., :3]
