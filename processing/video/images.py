"""One picture, from a file, Pillow or an array, as upright 8-bit RGB."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..files.suffixes import HEIF_SUFFIXES

ImageInput = str | os.PathLike[str] | Image.Image | np.ndarray  # a tensor does as an array


@contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    if Path(path).suffix.lower() in HEIF_SUFFIXES:
        try:  # inside `try`, so that a checkpoint's remote code loads without it
            from pi_heif import register_heif_opener
        except ImportError as error:
            raise ImportError(f"Reading {path} needs pi-heif: pip install pi-heif") from error
        register_heif_opener()
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"{path} is not a readable image ({cause}); replace it.") from error


def is_animation(image: Image.Image) -> bool:
    """A JPEG's or a HEIC's further pictures are previews and gain maps, so they do not count."""
    return image.format in ("GIF", "PNG", "WEBP", "AVIF", "TIFF") and getattr(image, "n_frames", 1) > 1


def upright_size(image: Image.Image, use_exif: bool = True) -> tuple[int, int]:
    """Height and width, from the header alone."""
    is_on_its_side = use_exif and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return image.size if is_on_its_side else image.size[::-1]


def deep_pixels(image: Image.Image, use_exif: bool = True) -> np.ndarray | None:
    """The values of a picture with over 8 bits a channel, which Pillow would clip or cut short. None for any other."""
    if image.mode.startswith(("I", "F")):
        return np.nan_to_num(np.asarray(ImageOps.exif_transpose(image) if use_exif else image), posinf=0)
    tiles = getattr(image, "tile", None)  # how an opened file will be decoded
    if tiles and ";16" in str(tiles[0].args) and image.format in ("PNG", "TIFF") and not is_animation(image):
        if not (file := getattr(image, "filename", None)):
            return None
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | (0 if use_exif else cv2.IMREAD_IGNORE_ORIENTATION)
        bgr = cv2.imdecode(np.fromfile(file, np.uint8), flags)
        return None if bgr is None else bgr[..., ::-1]
    return None


def white_level(pixels: np.ndarray) -> float:
    """The value of white. Files do not say it: cameras store 10 or 12 bits in 16, and floats end at 1 or at 255."""
    brightest = float(pixels.max())
    if pixels.dtype.kind == "f" and brightest < 16:  # highlights may pass 1
        return 1.0
    return next((2.0**bits - 1 for bits in (8, 10, 12, 14, 16) if brightest < 2**bits), brightest)


def to_rgb(image: ImageInput, use_exif: bool = True, white: float = 0) -> np.ndarray:
    """A path, a Pillow image, or an array with channels first or last, as `(height, width, 3)` uint8.

    `white` is the least `white_level` to assume, so that a dark frame of a sequence is not brightened on its own.
    """
    if isinstance(image, str | os.PathLike):
        with open_image(image) as opened:
            if is_animation(opened):
                raise ValueError(f"{image} has several frames; give it on its own, as a video.")
            return to_rgb(opened, use_exif, white)
    if not isinstance(image, Image.Image):
        return _array_to_rgb(np.asarray(image.cpu() if hasattr(image, "cpu") else image))
    if (pixels := deep_pixels(image, use_exif)) is not None:
        return _array_to_rgb(np.clip(pixels / max(white, white_level(pixels)), 0, 1))
    if use_exif and image.getexif():
        image = ImageOps.exif_transpose(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _array_to_rgb(array: np.ndarray) -> np.ndarray:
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
