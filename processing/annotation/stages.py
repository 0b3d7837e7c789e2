"""The steps that decode a whole clip or run an engine. They may hang or crash, so a worker process runs them."""

import math
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..datasets.rows import clip_bounds
from ..geometry.calibration import check_intrinsics
from ..geometry.trajectory import Trajectory
from ..video.cuts import find_cuts
from ..video.opening import open_video
from ..video.sampling import indices_at_rate
from ..video.sources import FrameSource, Selection
from .engine import Engine
from .inputs import Job
from .quality import usable
from .records import REJECTED, Part, Rejection
from .settings import AnnotationSettings

MAX_OFF_CENTRE = 0.1  # of a given principal point, over the side
MAX_FRAMES = 600  # for the engine at once. An engine's time and memory grow faster than the number of frames


def open_range(source: FrameSource, first: int, last: int) -> Selection:
    return Selection(source, np.arange(first, last + 1))


def open_job(video: Path, job: Job) -> FrameSource:
    return open_video(video, frame_rate=job.bounds.get("frame_rate"))


def measure(video: Path, job: Job, settings: AnnotationSettings) -> tuple[int, int, float]:
    """The clip's first and last frame, and its seconds."""
    source = open_job(video, job)
    first, last = clip_bounds(job.bounds, source)
    seconds = _checked_seconds(open_range(source, first, last), settings)
    if job.intrinsics is not None:
        check_intrinsics(np.array(job.intrinsics), source.size_hw, video.name, MAX_OFF_CENTRE)
    return first, last, seconds


def split(video: Path, job: Job, first: int, last: int, settings: AnnotationSettings) -> tuple[list[int], list[Part]]:
    """The cuts, and the parts between them."""
    source = open_job(video, job)
    cuts = [first + cut for cut in find_cuts(open_range(source, first, last), settings.cuts)]
    parts = []
    for start, stop in pairwise([first, *cuts, last + 1]):
        shot = open_range(source, start, stop - 1)
        try:
            if cuts and not settings.keep_shots:
                raise Rejection("scene cuts", f"{len(cuts)}, first at frame {cuts[0]}; --keep-shots takes each shot")
            _checked_seconds(shot, settings)
        except Rejection as rejection:
            parts.append(Part(start, stop - 1, REJECTED, *rejection.args))
            continue
        sampled = start + _sampled(shot, settings)
        starts = [int(piece[0]) for piece in np.array_split(sampled, math.ceil(len(sampled) / MAX_FRAMES))]
        parts += [Part(begin, end - 1) for begin, end in pairwise([*starts, stop])]
    return cuts, parts


def pose(
    video: Path, job: Job, part: Part, engine: Engine, settings: AnnotationSettings
) -> tuple[list[Trajectory], int]:
    """The part's segments, each in the world of its own first camera, and how many frames the engine saw."""
    source = open_job(video, job)
    indices = part.start_frame + _sampled(open_range(source, part.start_frame, part.end_frame), settings)
    intrinsics = None if job.intrinsics is None else np.array(job.intrinsics)
    with TemporaryDirectory() as folder:
        paths = usable(engine(source, indices, intrinsics, Path(folder)), len(indices), settings)
    return [path.starting_at(np.eye(4)) for path in paths], len(indices)


def _sampled(frames: Selection, settings: AnnotationSettings) -> np.ndarray:
    return indices_at_rate(frames.timestamps, settings.fps)


def _checked_seconds(frames: Selection, settings: AnnotationSettings) -> float:
    if frames.duration < settings.min_seconds - 0.005:  # containers round times to milliseconds
        raise Rejection("too short", f"{frames.duration:.2f} s, under {settings.min_seconds:g}")
    return frames.duration
