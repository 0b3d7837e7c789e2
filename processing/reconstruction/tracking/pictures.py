"""A frame as the tracker sees it: small and grey, with its corners."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

MAX_PIXELS = 310_000  # larger frames are shrunk to this area
NUM_CELLS = 700  # each holds one corner at most, so that a richly patterned object cannot outvote the background
BORDER, MARGIN = 8, 5  # pixels from the edge, at which tracks may start and at which they end
BLOCK = (
    9  # the side of the square that a corner is judged on. In a smaller one, the steps of a thin line pass as corners
)
# Root mean square gradients across a corner's weaker direction, in grey levels a pixel.
CLEAR_CORNER, FAINT_CORNER = 1.0, 0.25
BLANK_CONTRAST = 1.0  # grey levels, in a thumbnail
REGIONS, ENOUGH_CORNERS = 4, 20  # in each of 4 x 4 parts of the picture, faint ones make up this number


def working_size(size_hw: tuple[int, int]) -> tuple[int, int]:
    share = min(1.0, np.sqrt(MAX_PIXELS / (size_hw[0] * size_hw[1])))
    return max(round(size_hw[0] * share), 2), max(round(size_hw[1] * share), 2)


def is_turned(frame_hw: Sequence[int] | np.ndarray, size_hw: tuple[int, int]) -> bool:
    return has_shape(frame_hw[::-1], size_hw) and not has_shape(frame_hw, size_hw)


def has_shape(frame_hw: Sequence[int] | np.ndarray, size_hw: tuple[int, int]) -> bool:
    return abs(frame_hw[0] * size_hw[1] / (frame_hw[1] * size_hw[0]) - 1) < 0.01


class Picture:
    """Positions in it are OpenCV's: the first pixel's centre is (0, 0)."""

    def __init__(self, grey: np.ndarray) -> None:
        self.grey = grey

    @classmethod
    def from_frame(cls, frame: np.ndarray, size_hw: tuple[int, int], is_prepared: bool = True) -> "Picture":
        """A photograph that was taken on its side is turned. One of another shape has another lens, and is left out."""
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        if is_turned(grey.shape, size_hw):
            grey = np.rot90(grey)
        elif not has_shape(grey.shape, size_hw):
            grey = np.zeros_like(grey)
        picture = cls(cv2.resize(grey, size_hw[::-1], interpolation=cv2.INTER_AREA))
        if is_prepared:  # for tracking; here, so that the decoder's threads do it
            _ = picture.smooth, picture.equalised
        return picture

    @classmethod
    def unpack(cls, packed: np.ndarray) -> "Picture":
        return cls(np.asarray(cv2.imdecode(packed, cv2.IMREAD_GRAYSCALE)))

    def pack(self) -> np.ndarray:
        """A tenth of the size, so that a long video's keyframes fit in memory."""
        return cv2.imencode(".jpg", self.grey, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]

    @cached_property
    def smooth(self) -> np.ndarray:
        """For aligning patches."""
        return cv2.GaussianBlur(self.grey.astype(np.float32), (5, 5), 0.8)

    @cached_property
    def equalised(self) -> np.ndarray:
        """For optical flow, which assumes that brightness stays the same."""
        return cv2.createCLAHE(3.0, (6, 6)).apply(self.grey)

    @property
    def is_blank(self) -> bool:
        """Noise alone has corners too, and a codec that repeats it from frame to frame makes them look still."""
        return bool(cv2.resize(self.grey, (40, 30), interpolation=cv2.INTER_AREA).std() < BLANK_CONTRAST)

    def contains(self, xy: np.ndarray) -> np.ndarray:
        height, width = self.grey.shape
        x, y = xy.T
        return (x >= MARGIN) & (x < width - 1 - MARGIN) & (y >= MARGIN) & (y < height - 1 - MARGIN)

    def corners(self, taken_xy: np.ndarray, num_cells: int = NUM_CELLS) -> np.ndarray:
        """The best corner of each free cell of a grid, `(corners, 2)`."""
        height, width = self.grey.shape
        cell = max(round(np.sqrt(height * width / num_cells)), 8)
        rows, columns = (height - 2 * BORDER) // cell, (width - 2 * BORDER) // cell
        if min(rows, columns) < 1 or self.is_blank:
            return np.zeros((0, 2), np.float32)
        strength = cv2.cornerMinEigenVal(self.smooth, BLOCK) / 4  # OpenCV's gradients are twice the true ones
        strength[strength < cv2.dilate(strength, np.ones((5, 5), np.uint8))] = 0
        for x, y in taken_xy.round().astype(int).tolist():
            cv2.circle(strength, (x, y), round(0.6 * cell), 0, -1)

        top, left = (height - rows * cell) // 2, (width - columns * cell) // 2
        grid = strength[top : top + rows * cell, left : left + columns * cell].reshape(rows, cell, columns, cell)
        cells = grid.transpose(0, 2, 1, 3).reshape(rows, columns, -1)
        best, place = cells.max(2), cells.argmax(2)
        taken_columns, taken_rows = ((taken_xy - [left, top]) // cell).astype(int).T
        best[taken_rows.clip(0, rows - 1), taken_columns.clip(0, columns - 1)] = 0
        row, column = np.indices(best.shape)
        xy = np.stack([left + column * cell + place % cell, top + row * cell + place // cell], -1).reshape(-1, 2)

        gradient = np.sqrt(best.ravel().clip(0))
        is_chosen = gradient > CLEAR_CORNER
        regions, taken_regions = self._regions(xy), self._regions(taken_xy)
        for region in range(REGIONS**2):
            missing = ENOUGH_CORNERS - np.sum(taken_regions == region)
            rows = np.flatnonzero((regions == region) & (gradient > FAINT_CORNER))
            is_chosen[rows[np.argsort(-gradient[rows], kind="stable")[: max(missing, 0)]]] = True
        return xy[is_chosen].astype(np.float32)

    def _regions(self, xy: np.ndarray) -> np.ndarray:
        return (xy * REGIONS // self.grey.shape[::-1]) @ [1, REGIONS]
