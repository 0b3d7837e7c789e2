"""Anything that frames can be read from, behind one interface."""

import copy
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageSequence as Pages

from ..files.suffixes import IMAGE_SUFFIXES
from .frame_folders import list_frames, times_in_names
from .images import ImageInput, deep_pixels, open_image, to_rgb, upright_size, white_level

T = TypeVar("T")
FrameLoader = Callable[[], np.ndarray]


class FrameSource:
    """Upright RGB frames `(height, width, 3)`, uint8, read on demand."""

    name: str
    timestamps: np.ndarray  # seconds
    has_clock = True  # if not, frames count as one second apart
    may_have_cuts = False  # photographs differ from each other as much as shots do, so they are not searched
    frames_hidden_before = 0  # that a file stores, but tells players to skip

    def __len__(self) -> int:
        return len(self.timestamps)

    @cached_property
    def size_hw(self) -> tuple[int, int]:
        return next(self.loaders([0]))().shape[:2]

    @cached_property
    def span(self) -> range:
        """The frames to choose from: all, unless `between` has narrowed them. They keep their numbers and times."""
        return range(len(self))

    def between(self, first: int, last: int) -> "FrameSource":
        narrowed = copy.copy(self)
        narrowed.span = range(first, last + 1)
        return narrowed

    def at_rate(self, frame_rate: float) -> "FrameSource":
        if not 0 < frame_rate < np.inf:
            raise ValueError(f"The frame rate must be above 0; got {frame_rate}.")
        if self.has_clock:
            if np.isclose(self.duration * frame_rate, len(self), rtol=0.05):
                return self
            raise ValueError(f"{self.name} has other times of its own; leave out the frame rate.")
        timed = copy.copy(self)
        timed.timestamps, timed.has_clock, timed.may_have_cuts = np.arange(len(self)) / frame_rate, True, True
        return timed

    def require_clock(self, option: str) -> None:
        if not self.has_clock:
            raise ValueError(
                f"{self.name} does not say how far apart its frames are, which {option} needs; give their rate with "
                "--frame-rate, or frame_rate in Python."
            )

    @property
    def duration(self) -> float:
        return float(self.timestamps[-1] - self.timestamps[0]) * len(self) / max(len(self) - 1, 1)

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        """For each of the rising `indices`, a function that finishes reading that frame, in any thread."""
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

    def checked(self, indices: ArrayLike) -> np.ndarray:
        array = np.asarray(indices)
        if array.ndim != 1 or not len(array) or array.dtype.kind not in "iu":
            raise ValueError(f"{self.name}: frame indices must be a list of one or more whole numbers.")
        if len(outside := array[(array < 0) | (array >= len(self))]):
            raise ValueError(f"{self.name} has no frame {outside[0]}; its frames are 0 to {len(self) - 1}.")
        return array.astype(np.int64)


class ImageSequence(FrameSource):
    """Image files, Pillow images or arrays. Data sets whose poses describe the stored pixels set `use_exif=False`."""

    def __init__(
        self,
        images: Sequence[Any] | np.ndarray,
        name: str,
        timestamps: Sequence[float] | np.ndarray | None = None,
        use_exif: bool = True,
    ) -> None:
        if not len(images):
            raise ValueError(f"{name} has no frames; give a video file, or images ({', '.join(IMAGE_SUFFIXES)}).")
        if timestamps is not None and len(timestamps) != len(images):
            raise ValueError(f"{name} has {len(images)} frames but {len(timestamps)} times; give one for each.")
        self.images, self.name, self.use_exif = images, name, use_exif
        self.has_clock = timestamps is not None
        self.timestamps = np.asarray(range(len(images)) if timestamps is None else timestamps, dtype=np.float64)

    @classmethod
    def from_folder(cls, folder: Path, use_exif: bool = True) -> "ImageSequence":
        files = list_frames(folder)
        return cls(files, str(folder), times_in_names(files), use_exif)

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        return (partial(to_rgb, self.images[index], self.use_exif, self._white) for index in indices)

    @cached_property
    def _white(self) -> float:
        """Of image files with over 8 bits, from a few of them."""
        levels = [0.0]
        for file in self.files(np.unique(np.linspace(0, len(self) - 1, 5).astype(int))):
            with open_image(file) as image:
                if (pixels := deep_pixels(image)) is None:
                    break
            levels.append(white_level(pixels))
        return max(levels)

    def files(self, indices: np.ndarray) -> list[Path]:
        images = [self.images[index] for index in indices]
        return [Path(image) for image in images] if all(isinstance(one, str | os.PathLike) for one in images) else []

    def sizes_hw(self, indices: np.ndarray) -> np.ndarray:
        return np.array([self._size_hw(self.images[index]) for index in indices]).reshape(-1, 2)

    def _size_hw(self, image: ImageInput) -> tuple[int, ...]:
        if not isinstance(image, str | os.PathLike):
            return to_rgb(image, self.use_exif).shape[:2]
        with open_image(image) as opened:
            return upright_size(opened, self.use_exif)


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


class Animation(FrameSource):
    """An animated WebP, PNG or AVIF, or a TIFF of several pages, which has no times."""

    def __init__(self, path: Path) -> None:
        self.path, self.name, seconds = path.absolute(), str(path), []
        with open_image(path) as image:
            # An animated PNG may start with a picture for viewers that cannot play it.
            self._first = int(bool(image.info.get("default_image")))
            for page in islice(Pages.Iterator(image), self._first, None):
                page.load()  # WebP tells a frame's duration only then
                seconds.append(page.info.get("duration", 0) / 1000)
        self.has_clock = self.may_have_cuts = all(seconds)
        self.timestamps = np.cumsum([0, *seconds[:-1]]) if self.has_clock else np.arange(len(seconds), dtype=float)

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        with open_image(self.path) as image:
            for index in indices:
                image.seek(self._first + index)
                yield partial(to_rgb, image.copy())


class DecordFrames(FrameSource):
    may_have_cuts = True

    def __init__(self, reader: Any) -> None:  # noqa: ANN401 (decord has no types)
        self.reader, self.name = reader, "The decord.VideoReader"
        starts = np.asarray(reader.get_frame_timestamp(range(len(reader))), dtype=np.float64)[:, 0]
        self.timestamps = starts - starts[0]

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        for start in range(0, len(indices), 8):
            batch = self.reader.get_batch(list(indices[start : start + 8]))
            # Its type depends on decord's global bridge.
            yield from (partial(to_rgb, frame) for frame in (batch.asnumpy() if hasattr(batch, "asnumpy") else batch))
