"""Bringing a frame to the model's input size, and what that does to its field of view."""

import cv2
import numpy as np
from PIL import Image

FITS = ("stretch", "crop", "pad")


def check_fit(fit: str) -> str:
    if fit not in FITS:
        raise ValueError(f"Unknown fit {fit!r}; use stretch, crop or pad.")
    return fit


def view_size(source_hw: tuple[int, ...], fit: str) -> tuple[int, int]:
    """The height and width, in source pixels, of the centred window that the model sees."""
    height, width = source_hw[:2]
    side = min(height, width) if fit == "crop" else max(height, width)
    return (height, width) if fit == "stretch" else (side, side)


def fit_frame(frame: np.ndarray, fit: str, size_hw: tuple[int, int], resample: int) -> np.ndarray:
    height, width = frame.shape[:2]
    view_height, view_width = view_size(frame.shape, fit)
    if (height, width) == size_hw == (view_height, view_width):
        return frame
    image, box = Image.fromarray(frame), None
    if fit == "pad":
        canvas = Image.new("RGB", (view_width, view_height), (127, 127, 127))
        canvas.paste(image, ((view_width - width) // 2, (view_height - height) // 2))
        image = canvas
    elif fit == "crop":
        left, top = (width - view_width) / 2, (height - view_height) / 2
        box = left, top, left + view_width, top + view_height
    return np.asarray(image.resize(size_hw[::-1], resample, box))


def crop_as_released(frame: np.ndarray, side: int) -> np.ndarray:
    """The crop of the authors' pose evaluation, which does not antialias."""
    scale = side / min(frame.shape[:2])
    height, width = (max(side, int(length * scale)) for length in frame.shape[:2])  # rounding can give side - 1
    resized = cv2.resize(np.ascontiguousarray(frame), (width, height), interpolation=cv2.INTER_LINEAR)
    top, left = (height - side) // 2, (width - side) // 2
    return resized[top : top + side, left : left + side]
