"""`read_video` beside decord, opening the file each time."""

from functools import partial
from pathlib import Path

import decord
import numpy as np
from timing import race, report, sample_video

from cambrian_p import read_video
from cambrian_p.processing.sampling import uniform_indices
from cambrian_p.processing.video_file import _indexed


def ours(path: Path, count: int) -> np.ndarray:
    _indexed.cache_clear()
    return read_video(path, num_frames=count).frames


def theirs(path: Path, count: int) -> np.ndarray:
    reader = decord.VideoReader(str(path))
    return reader.get_batch(uniform_indices(len(reader), count)).asnumpy()


for size_hw, seconds, counts in (((240, 320), 60, (32,)), ((1080, 1920), 10, (1, 32, 128))):
    for count in counts:
        times = race(*(partial(read, sample_video(size_hw, seconds), count) for read in (ours, theirs)), rounds=5)
        report(f"`read_video`, {count} frames of {seconds} s at {size_hw[0]}p", times[0], "decord", times[1])
