"""What the processor and the model agree on about the layout of a sequence."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

IGNORED_LABEL = -100


class TokenType(IntEnum):
    """Values of `mm_token_type_ids`.

    Types, not token ids, mark where features go. So the vocabulary does not grow, and neither a question nor a
    generated token can be mistaken for a placeholder. 2 is left out: upstream uses it for merged frame pairs.
    """

    TEXT = 0
    VISUAL = 1
    FIRST_CAMERA = 3
    LATER_CAMERA = 4


class ImageKind(IntEnum):
    """Values of `image_kinds`, for the SigLIP + Qwen2 family."""

    FRAME = 0  # pooled, with a newline after each row
    WHOLE = 1  # one of several stills: every patch, no newline
    TILED = 2  # a lone still: an overview, then tiles


@dataclass(frozen=True)
class Tiling:
    """How the SigLIP + Qwen2 family cuts up a lone still image."""

    canvas_hw: tuple[int, int]  # pixels
    margin_hw: tuple[int, int]  # patches of padding, dropped from both ends
    grid_hw: tuple[int, int]  # tokens that remain


def plan_tiling(size_hw: tuple[int, int], canvases_wh: list[list[int]], tile: int, patches: int) -> Tiling:
    """Choose the canvas that keeps most pixels and wastes least. `patches` is the count along a tile's side."""
    height, width = size_hw

    def cost(canvas_wh: list[int]) -> tuple[int, int]:
        scale = min(canvas_wh[0] / width, canvas_wh[1] / height)
        kept = min(int(width * scale) * int(height * scale), width * height)
        return -kept, canvas_wh[0] * canvas_wh[1] - kept

    canvas_width, canvas_height = min(canvases_wh, key=cost)
    rows, columns = canvas_height // tile * patches, canvas_width // tile * patches
    if width / height > columns / rows:
        margin = (rows - int(height * (columns / width))) // 2, 0
    else:
        margin = 0, (columns - int(width * (rows / height))) // 2
    rows, columns = rows - 2 * margin[0], columns - 2 * margin[1]
    excess = math.sqrt(rows * columns / (9 * patches**2))
    if excess > 1.1:
        rows, columns = int(rows // excess), int(columns // excess)
    return Tiling((canvas_height, canvas_width), margin, (rows, columns))


class Text(NamedTuple):
    """Words that are never read as special tokens."""

    text: str
    is_answer: bool = False


class Slots(NamedTuple):
    """Positions that the model fills with features."""

    type: TokenType
    length: int


Piece = str | Text | Slots  # a bare string comes from a template, and its special tokens count


class VideoOutline(NamedTuple):
    """All that decides a video's tokens. It has no pixels, so it also describes frames that are already encoded."""

    name: str  # for error messages
    times: np.ndarray  # of the frames, in seconds since the video began
    grid: tuple[int, int]  # a frame's rows and columns of tokens
    camera_tokens: bool
    duration: float = 0.0  # only prompts without camera tokens state it
