"""Scene cuts, found while a video is read."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import cv2
import numpy as np
from scenedetect import AdaptiveDetector, FrameTimecode

from .frames import FrameSource

T = TypeVar("T")
SIDE = 256  # the size that PySceneDetect shrinks frames to, and that its thresholds suit


def with_cuts(
    source: FrameSource, indices: Sequence[int], convert: Callable[[int, np.ndarray], T]
) -> Iterator[tuple[T, bool]]:
    """`source.stream`, with whether a cut came since the frame before. Finding them reads every frame between."""
    wanted, detector = set(indices), AdaptiveDetector()
    size_wh = [max(1, round(length * min(1, SIDE / max(source.size_hw)))) for length in source.size_hw[::-1]]
    rate = len(source) / (source.duration or 1)

    def prepare(index: int, frame: np.ndarray) -> tuple[int, np.ndarray, Any]:
        small = cv2.cvtColor(cv2.resize(frame, size_wh), cv2.COLOR_RGB2BGR)
        return index, small, convert(index, frame) if index in wanted else None

    held: deque[tuple[int, T]] = deque()  # a cut is known only a few frames after it
    cuts: deque[int] = deque()

    def release(until: float) -> Iterator[tuple[T, bool]]:
        while held and held[0][0] <= until:
            index, converted = held.popleft()
            passed = [cuts.popleft() for cut in list(cuts) if cut <= index]
            yield converted, bool(passed)

    for index, small, converted in source.stream(range(indices[0], indices[-1] + 1), prepare):
        cuts.extend(cut.frame_num for cut in detector.process_frame(FrameTimecode(index, rate), small))
        if index in wanted:
            held.append((index, converted))
        yield from release(index - detector.event_buffer_length)
    yield from release(np.inf)
