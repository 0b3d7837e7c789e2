"""What a backbone family provides on the processor's side: the tokens and pixels of a frame and of a still."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import BaseImageProcessor, PreTrainedConfig

from ..tokens import Piece, Slots, TokenType, VideoOutline
from .fitting import fit_frame, view_size

Pixels = dict[str, Tensor]  # the model's pixel inputs; items join along the first dimension

CHATML_TEMPLATE = """\
{%- if messages[0].role != 'system' %}{{ '<|im_start|>system\\nYou are a helpful assistant.<|im_end|>\\n' }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.content is string %}{{ message.content }}
    {%- else %}
        {%- for item in message.content %}
            {%- if item.type == 'text' %}{{ item.text }}{% else %}MEDIA{% endif %}
        {%- endfor %}
    {%- endif %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""


@dataclass(frozen=True)
class Still:
    pieces: list[Piece]
    pixels: Pixels


@dataclass(frozen=True)
class Layout:
    """
    Args:
        frame_size: The side of a frame as the tower gets it.
        token_size: The side, in those pixels, of what becomes one token.
    """

    image_processor: BaseImageProcessor
    frame_size: int
    token_size: float

    placeholder = "<|image_pad|>"
    tokens_after_row = 0
    markers = ("<image>", "<video>")  # what the chat template writes for an image and for a video
    opening = "<|im_start|>"  # and what it starts with
    chat_template = ""  # for a checkpoint whose own template takes no video
    between_frames = ""
    keeps_aspect = False  # if so, a frame has about the area of a square of `frame_size`
    has_fixed_size = False
    sends_frames_as = "a video"

    def __post_init__(self) -> None:
        if self.frame_size < self.token_size or abs(math.remainder(self.frame_size, self.token_size)) > 1e-6:
            raise ValueError(f"frame_size must be a multiple of {self.token_size:g}; got {self.frame_size}.")

    @classmethod
    def defaults(cls, config: PreTrainedConfig) -> dict[str, Any]:
        """The processor's `frame_size`, `layout_settings` and any others, for a stock checkpoint's configuration."""
        raise NotImplementedError

    def stock_processor_arguments(self) -> dict[str, Any]:
        """What upstream's processor needs beside its image processor, video processor, tokenizer and template."""
        return {}

    def frame_hw(self, source_hw: tuple[int, int], fit: str) -> tuple[int, int]:
        if not self.keeps_aspect:
            return self.frame_size, self.frame_size
        height, width = view_size(source_hw, fit)
        side, root = self.frame_size / self.token_size, math.sqrt(height / width)
        return int(max(1, round(side * root)) * self.token_size), int(max(1, round(side / root)) * self.token_size)

    def grid(self, source_hw: tuple[int, int], fit: str) -> tuple[int, int]:
        """A frame's rows and columns of tokens."""
        height, width = self.frame_hw(source_hw, fit)
        return round(height / self.token_size), round(width / self.token_size)

    def fit(self, frame: np.ndarray, fit: str, size_hw: tuple[int, int]) -> np.ndarray:
        return fit_frame(frame, fit, size_hw, int(self.image_processor.resample))

    def view_size(self, source_hw: tuple[int, ...], fit: str) -> tuple[int, int]:
        return view_size(source_hw, fit)

    def video(self, outline: VideoOutline) -> list[Piece]:
        """With camera tokens, nothing may depend on later frames, or streaming could not equal the offline pass."""
        pieces: list[Piece] = []
        for position, time in enumerate(outline.times.tolist()):
            pieces += [self.between_frames if position else "", *self.frame(position, time, *outline.grid)]
            if outline.camera_tokens:
                pieces.append(Slots(TokenType.LATER_CAMERA if position else TokenType.FIRST_CAMERA, 1))
        return pieces

    def frame(self, position: int, time: float, rows: int, columns: int) -> list[Piece]:
        raise NotImplementedError

    def frame_pixels(self, frames: np.ndarray) -> Pixels:
        """From fitted uint8 frames `(frames, height, width, 3)`."""
        mean = torch.tensor(self.image_processor.image_mean).view(-1, 1, 1)
        std = torch.tensor(self.image_processor.image_std).view(-1, 1, 1)
        pixels = torch.from_numpy(frames).permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        return {"pixel_values": pixels.div_(255 * std).sub_(mean / std)}

    def is_alone(self, kinds: list[str]) -> bool:
        """Whether a still among media of these kinds counts as the only one, which some families give more tokens."""
        return len(kinds) == 1

    def still(self, image: Image.Image, is_alone: bool) -> Still:
        raise NotImplementedError

    def join(self, items: list[Pixels]) -> Pixels:
        return items[0] if len(items) == 1 else {key: torch.cat([item[key] for item in items]) for key in items[0]}
