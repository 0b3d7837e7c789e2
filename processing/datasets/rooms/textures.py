"""Surface patterns. Overlapping shapes whose sizes follow a power law have the statistics of photographs."""

from functools import cache

import cv2
import numpy as np

COUNT, SIDE = 96, 128


@cache
def texture_atlas() -> np.ndarray:
    """`(COUNT, SIDE, 2 * SIDE, 3)`, uint8. Each pattern is followed on the right by halved copies of itself."""
    rng = np.random.default_rng(0)
    atlas = np.zeros((COUNT, SIDE, 2 * SIDE, 3), np.uint8)
    for number, levels in enumerate(atlas):
        image = (_shapes, _shapes, _clouds, _panels)[number % 4](rng)
        image = (image - image.mean((0, 1))) / image.std() * 45 + 128
        left = 0
        while len(image) >= 2:
            levels[: len(image), left : left + len(image)] = image.clip(0, 255)
            left += len(image)
            image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return atlas


def _shapes(rng: np.random.Generator) -> np.ndarray:
    image = np.full((SIDE, SIDE, 3), 128, np.uint8)
    count, round_share = rng.integers(20, 400), rng.random()
    sizes = (2.5 / rng.uniform(0.004, 1, (count, 1)) ** 0.55 * rng.uniform(0.4, 1.6, (count, 2))).astype(int)
    places, colours = rng.integers(SIDE, size=(count, 2)), rng.integers(256, size=(count, 3))
    for (width, height), (x, y), colour in zip(sizes.tolist(), places.tolist(), colours.tolist(), strict=True):
        if rng.random() < round_share:
            cv2.ellipse(image, (x, y), (width, height), rng.uniform(0, 180), 0, 360, colour, -1)
        else:
            cv2.rectangle(image, (x - width, y - height), (x + width, y + height), colour, -1)
    return image.astype(np.float32)


def _clouds(rng: np.random.Generator) -> np.ndarray:
    frequency = np.hypot(np.fft.fftfreq(SIDE)[:, None] * rng.uniform(1, 4), np.fft.rfftfreq(SIDE)) + 0.01
    spectrum = np.fft.rfft2(rng.normal(size=(3, SIDE, SIDE))) / frequency ** rng.uniform(0.9, 1.8)
    return np.ascontiguousarray(np.fft.irfft2(spectrum).transpose(1, 2, 0), np.float32)


def _panels(rng: np.random.Generator) -> np.ndarray:
    """Planks, tiles and shelves."""
    rows, columns = (np.cumsum(rng.random(SIDE) < rng.uniform(0.01, 0.15)) for _ in range(2))
    clouds = _clouds(rng)
    return rng.normal(size=(SIDE + 1, SIDE + 1, 3)).astype(np.float32)[rows][:, columns] + clouds / clouds.std() / 2
