"""From a video's frames to a measured `Shot` for each stretch between its cuts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from ..video.cuts import with_cuts
from ..video.sources import FrameSource
from .priors import Prior
from .shots import Shot, measure_shot
from .solver.lens import LensPrior
from .tracking.pictures import Picture
from .tracking.tracker import Tracker, is_continuous

T = TypeVar("T")
Progress = Callable[[float], object]  # is told the share of the work that is done
TRACKING_SHARE = 0.5  # of a shot's time


@dataclass(frozen=True)
class _Frame:
    shot: int
    index: int
    picture: Picture


def measure_shots(
    source: FrameSource,
    indices: np.ndarray,
    prior: Prior,
    lens_prior: LensPrior,
    cuts: bool = False,
    progress: Progress = lambda share: None,
) -> list[Shot]:
    """Track the rising `indices`. With `cuts`, each scene cut starts a new shot, with a world and a lens of its own."""
    shots: list[Shot] = []
    num_solved = 0
    matrix = lens_prior.lens.matrix

    def pictures(frames: Iterator[_Frame], tracked: list[int]) -> Iterator[Picture]:
        for frame in frames:
            tracked.append(frame.index)
            progress((num_solved + TRACKING_SHARE * len(tracked)) / len(indices))
            yield frame.picture

    def measure(frames: Iterator[_Frame]) -> Shot:
        tracked: list[int] = []
        tracker = Tracker(lambda row: matrix @ prior.turn(tracked[row - 1], tracked[row]) @ np.linalg.inv(matrix))
        tracks = list(tracker.run(pictures(frames, tracked)))

        def report(share: float) -> None:
            progress((num_solved + len(tracked) * (TRACKING_SHARE + (1 - TRACKING_SHARE) * share)) / len(indices))

        return measure_shot(np.array(tracked), tracks, prior, lens_prior, report)

    # The matrices are small. BLAS's threads would spin between them, on the cores that decoding and tracking need.
    with threadpool_limits(1, "blas"):
        for _, frames in groupby(_read(source, indices, lens_prior.lens.size_hw, cuts), lambda frame: frame.shot):
            shots.append(measure(frames))
            num_solved += len(shots[-1].indices)
    progress(1.0)
    return shots


def _read(source: FrameSource, indices: np.ndarray, size_hw: tuple[int, int], cuts: bool) -> Iterator[_Frame]:
    def prepare(index: int, frame: np.ndarray) -> tuple[int, Picture]:
        return index, Picture.from_frame(frame, size_hw)

    shot = 0
    for index, picture, is_cut in read_pictures(source, indices.tolist(), prepare, cuts):
        shot += is_cut
        yield _Frame(shot, index, picture)


def read_pictures(
    source: FrameSource, indices: Sequence[int], prepare: Callable[[int, np.ndarray], tuple[T, Picture]], cuts: bool
) -> Iterator[tuple[T, Picture, bool]]:
    """What `prepare` makes of each frame in the decoder's threads, and whether a scene cut came before it."""
    if cuts:
        frames = with_cuts(source, indices, prepare, spare_blanks=True)
    else:
        frames = ((prepared, False) for prepared in source.stream(indices, prepare))
    previous = None
    for (own, picture), is_cut in frames:
        # The detector also fires where a video repeats its frames.
        yield own, picture, is_cut and previous is not None and not is_continuous(previous, picture)
        previous = picture
