"""Indices of the visual, camera and labelled tokens in a flattened batch.

They are found before any layer runs, so that the host never has to wait for the GPU in the middle of a pass.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from .tokens import IGNORED_LABEL, TokenType


@dataclass(frozen=True)
class TokenIndices:
    visual: Tensor
    cameras: Tensor
    labelled: Tensor  # the positions that predict a labelled token
    targets: Tensor  # those tokens
    frames: list[int]  # how many camera tokens each video has

    @classmethod
    def empty(cls, token_types: Tensor) -> "TokenIndices":
        none = token_types.new_zeros(0)
        return cls(none, none, none, none, [])

    @classmethod
    def find(cls, token_types: Tensor, labels: Tensor | None = None) -> "TokenIndices":
        types = token_types.flatten()
        visual = (types == TokenType.VISUAL).nonzero()[:, 0]
        cameras = (types >= TokenType.FIRST_CAMERA).nonzero()[:, 0]
        is_first = np.equal(types[cameras].tolist(), TokenType.FIRST_CAMERA)
        is_first[:1] = True  # in a stream, the video's real first frame is already in the cache
        frames = np.diff([*np.flatnonzero(is_first), len(cameras)]).tolist()
        if labels is None:
            return cls(visual, cameras, visual[:0], visual[:0], frames)
        rows, columns = (labels[:, 1:] != IGNORED_LABEL).nonzero().unbind(1)
        return cls(visual, cameras, rows * labels.shape[1] + columns, labels[rows, columns + 1], frames)
