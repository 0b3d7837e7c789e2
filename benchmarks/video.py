"""Reading frames beside decord, and pixel tensors beside decord and Pillow, opening the file each time."""

from functools import partial
from pathlib import Path

import decord
import numpy as np
import torch
from PIL import Image
from shapes import SHAPES
from timing import looped_video, race, report, sample_video

from cambrian_p import CambrianPProcessor, read_video
from cambrian_p.processing.video.decoding import _indexed
from cambrian_p.processing.video.sampling import uniform_indices

processor = CambrianPProcessor.from_pretrained(SHAPES["tiny"].folder())


def our_frames(path: Path, count: int) -> np.ndarray:
    _indexed.cache_clear()
    return read_video(path, num_frames=count).frames


def their_frames(path: Path, count: int) -> np.ndarray:
    reader = decord.VideoReader(str(path))
    return reader.get_batch(uniform_indices(len(reader), count)).asnumpy()


def our_pixels(path: Path, count: int) -> torch.Tensor:
    _indexed.cache_clear()
    return processor(videos=path, num_frames=count, fit="stretch")["pixel_values"]


def their_pixels(path: Path, count: int) -> torch.Tensor:
    images = (Image.fromarray(frame).resize((384, 384), Image.BICUBIC) for frame in their_frames(path, count))
    return torch.from_numpy(
        np.stack([np.asarray(image, np.float32).transpose(2, 0, 1) / 127.5 - 1 for image in images])
    )


FULL_HD, ULTRA_HD = sample_video((1080, 1920), 10), sample_video((2160, 3840), 2)
for name, path, count in (("10 s at 1080p", FULL_HD, 128), ("2 s at 4K", ULTRA_HD, 32)):
    ours, theirs = race(*(partial(read, path, count) for read in (our_pixels, their_pixels)))
    report(f"File to pixel tensor, {count} frames of {name}", ours, "decord, then Pillow", theirs)
for name, path, count in (
    ("10 s at 1080p", FULL_HD, 1),
    ("10 s at 1080p", FULL_HD, 128),
    ("an hour at 240p", looped_video((240, 320), 3600), 128),
):
    ours, theirs = race(*(partial(read, path, count) for read in (our_frames, their_frames)))
    report(f"`read_video`, {count} of the frames of {name}", ours, "decord", theirs)
