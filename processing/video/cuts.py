"""Scene cuts, found while a video is read."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import cv2
import numpy as np
from scenedetect import AdaptiveDetector, ContentDetector, FrameTimecode

from .sources import FrameSource

T = TypeVar("T")
SIDE = 256  # the size that PySceneDetect shrinks frames to, and that its thresholds suit
BLANK_DETAIL = 1.5  # grey levels of the Laplacian; an ordinary picture has 3 to 15


def with_cuts(
    source: FrameSource, indices: Sequence[int], convert: Callable[[int, np.ndarray], T], spare_blanks: bool = False
) -> Iterator[tuple[T, bool]]:
    """`source.stream`, with whether a cut came since the frame before. Finding them reads every frame between.

    With `spare_blanks`, a picture that suddenly goes dark, blank or blurred, or comes back from that, is no cut.
    """
    wanted, detector = set(indices), AdaptiveDetector()

    def prepare(index: int, frame: np.ndarray) -> tuple[int, np.ndarray, Any]:
        return index, _small_bgr(source, frame), convert(index, frame) if index in wanted else None

    held: deque[tuple[int, T]] = deque()  # a cut is known only a few frames after it
    cuts: deque[int] = deque()
    recent: deque[np.ndarray] = deque(maxlen=detector.event_buffer_length + 2)

    def release(until: float) -> Iterator[tuple[T, bool]]:
        while held and held[0][0] <= until:
            index, converted = held.popleft()
            passed = [cuts.popleft() for cut in list(cuts) if cut <= index]
            yield converted, bool(passed)

    for index, small, converted in source.stream(range(indices[0], indices[-1] + 1), prepare):
        recent.append(small)
        for cut in detector.process_frame(_timecode(source, index), small):
            position = cut.frame_num - index - 1  # in `recent`, from its end
            if not (spare_blanks and _loses_detail(recent[position - 1], recent[position])):
                cuts.append(cut.frame_num)
        if index in wanted:
            held.append((index, converted))
        yield from release(index - detector.event_buffer_length)
    yield from release(np.inf)


def find_cuts(source: FrameSource, rule: str = "adaptive") -> list[int]:
    """The first frame of each shot but the first.

    The rule `paper` is that of Appendix A.3: a content score over 45, or colour histograms over 0.65 apart.
    """
    if rule == "adaptive":
        return [index for index, is_cut in with_cuts(source, source.span, lambda index, _: index) if is_cut]
    detector, cuts, previous = ContentDetector(threshold=45), set(), None
    for index, small in source.stream(source.span, lambda index, frame: (index, _small_bgr(source, frame))):
        cuts |= {cut.frame_num for cut in detector.process_frame(_timecode(source, index), small)}
        histogram = cv2.calcHist([cv2.cvtColor(small, cv2.COLOR_BGR2HSV)], [0, 1], None, [50, 60], [0, 180, 0, 256])
        if previous is not None and cv2.compareHist(previous, histogram, cv2.HISTCMP_BHATTACHARYYA) > 0.65:
            cuts.add(index)
        previous = histogram
    return sorted(cuts)


def _loses_detail(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether one of two pictures has hardly any detail, and far less than the other."""
    greys = [cv2.GaussianBlur(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY), (3, 3), 0) for small in (first, second)]
    less, more = sorted(float(cv2.Laplacian(grey, cv2.CV_32F).std()) for grey in greys)
    return less < min(BLANK_DETAIL, more / 2)


def _small_bgr(source: FrameSource, frame: np.ndarray) -> np.ndarray:
    size_wh = [max(1, round(length * min(1, SIDE / max(source.size_hw)))) for length in source.size_hw[::-1]]
    return cv2.cvtColor(cv2.resize(frame, size_wh), cv2.COLOR_RGB2BGR)


def _timecode(source: FrameSource, index: int) -> FrameTimecode:
    return FrameTimecode(index, len(source) / (source.duration or 1))
