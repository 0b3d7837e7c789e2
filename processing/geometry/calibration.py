"""A camera's intrinsics as a user gives them, and the checks that catch the usual slips."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..files.tables import read_cells, split_fields
from ..files.text import read_text
from .transforms import DISTORTION, pinhole

INTRINSICS = ("fx", "fy", "cx", "cy")
_FIX = "give [fx, fy, cx, cy] or a 3x3 matrix, in pixels"
_SPELLINGS = {"flx": "fx", "fly": "fy", "fu": "fx", "fv": "fy", "cu": "cx", "cv": "cy", "ppx": "cx", "ppy": "cy"}


def read_intrinsics(given: ArrayLike | Path) -> np.ndarray:
    """`(3, 3)`, from `[fx, fy, cx, cy]`, a matrix, or a text file with either or with the four by name."""
    if not isinstance(given, str | Path):
        return _as_pinhole(np.array(given, float))
    values = _read_numbers(Path(given), INTRINSICS)
    try:
        return _as_pinhole(values)
    except ValueError as error:
        raise ValueError(f"{given}: {error}") from error


def read_distortion(path: Path) -> np.ndarray:
    """In OpenCV's order, unless the file names them."""
    return np.nan_to_num(_read_numbers(path, DISTORTION).ravel())


def check_intrinsics(matrix: np.ndarray, size_hw: tuple[int, int], name: str, max_off_centre: float = 0.4) -> None:
    """That they are in pixels of these frames. `max_off_centre` is the principal point's, as a share of the side."""
    (height, width), (fx, fy, cx, cy) = size_hw, matrix[[0, 1, 0, 1], [0, 1, 2, 2]]
    off_centre = np.abs([cx / width - 0.5, cy / height - 0.5])
    if max(fx, fy) < 0.05 * max(size_hw):
        raise ValueError(
            f"The intrinsics have a focal length of {fx:g}, so they are normalised or in millimetres; give them in "
            f"pixels of {name}, which is {width} wide and {height} high."
        )
    if abs(cx / fx - 1) < 0.03 < abs(fy / fx - 1) and abs(fy / width - 0.5) < min(0.05, off_centre[0]):
        raise ValueError(f"The intrinsics of {name} look like fx cx fy cy; give them as fx fy cx cy.")
    # A crop can move the centre along one axis. A calibration for another size moves it along both.
    if off_centre.max() > max_off_centre or off_centre.min() > 0.2:
        raise ValueError(
            f"The intrinsics put the centre at ({cx:g}, {cy:g}), but {name} is {width} wide and {height} high when "
            "upright; give them in those pixels."
        )


def _as_pinhole(values: np.ndarray) -> np.ndarray:
    if values.size == 16:  # as ScanNet pads it
        values = values.reshape(4, 4)[:3, :3]
    if values.size in (4, 9):
        matrix = pinhole(*values.ravel()) if values.size == 4 else values.reshape(3, 3)
        if matrix[2, :2].any() and not matrix[:2, 2].any():
            raise ValueError("The intrinsic matrix is transposed; write it by rows, with cx and cy in its last column.")
        is_pinhole = matrix[2].tolist() == [0, 0, 1] and matrix[1, 0] == 0
        if is_pinhole and np.isfinite(matrix).all() and (matrix.diagonal() > 0).all():
            return matrix
    raise ValueError(f"Bad intrinsics {values.tolist()}; {_FIX}.")


def _read_numbers(path: Path, names: tuple[str, ...]) -> np.ndarray:
    """In the order of `names` if the file uses any, as a header or as `fx: 500`. One that it lacks is NaN."""
    pairs = re.findall(r"""([A-Za-z]\w*)["']?[ \t]*[:=,; \t][ \t]*([-+]?\.?\d[\d.eE+-]*)""", read_text(path))
    named = [(_spelling(name), float(value)) for name, value in pairs if _spelling(name) in names]
    if not named:
        table = read_cells(path)
        for line in table.heading:
            header = [_spelling(name) for name in split_fields(re.sub(r"\(.*?\)|\[.*?\]|^.*:|#", "", line))]
            if set(header) & set(names) and len(header) == table.numbers().shape[1]:
                named = [pair for row in table.numbers() for pair in zip(header, row, strict=True) if pair[0] in names]
        if not named:
            return table.numbers()
    if len(set(named)) > len(dict(named)):
        raise ValueError(f"{path} describes more than one camera; keep only that of the video.")
    return np.array([dict(named).get(name, np.nan) for name in names])


def _spelling(name: str) -> str:
    plain = name.lower().replace("_", "")
    return _SPELLINGS.get(plain, plain)
