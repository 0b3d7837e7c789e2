"""What differs between backbone families on the processor's side: the tokens and pixels of a frame or a still."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import torch
from num2words import num2words
from PIL import Image
from torch import Tensor
from transformers import BaseImageProcessor

from ..modeling_cambrian_p.tokens import ImageKind, TokenType, plan_tiling
from .fitting import crop_as_released, fit_frame, view_size
from .prompts import Piece, Slots, VideoOutline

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
        frame_size: The side of a frame as the tower gets it; for Qwen-VL, of a square of the same area.
        token_size: The side, in those pixels, of what becomes one token.
    """

    image_processor: BaseImageProcessor
    frame_size: int
    token_size: float

    placeholder = "<|image_pad|>"
    tokens_after_row = 0
    markers = ("<image>", "<video>")  # what the chat template writes for an image and for a video

    def __post_init__(self) -> None:
        if self.frame_size < self.token_size or abs(math.remainder(self.frame_size, self.token_size)) > 1e-6:
            raise ValueError(f"frame_size must be a multiple of {self.token_size:g}; got {self.frame_size}.")

    def frame_hw(self, source_hw: tuple[int, int], fit: str) -> tuple[int, int]:
        return self.frame_size, self.frame_size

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
            pieces += self.frame(time, *outline.grid)
            if outline.camera_tokens:
                pieces.append(Slots(TokenType.LATER_CAMERA if position else TokenType.FIRST_CAMERA, 1))
        return pieces

    def frame(self, time: float, rows: int, columns: int) -> list[Piece]:
        raise NotImplementedError

    def frame_pixels(self, frames: np.ndarray) -> Pixels:
        """From fitted uint8 frames `(frames, height, width, 3)`."""
        mean = torch.tensor(self.image_processor.image_mean).view(-1, 1, 1)
        std = torch.tensor(self.image_processor.image_std).view(-1, 1, 1)
        pixels = torch.from_numpy(frames).permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        return {"pixel_values": pixels.div_(255 * std).sub_(mean / std)}

    def still(self, image: Image.Image, is_alone: bool) -> Still:
        raise NotImplementedError

    def join(self, items: list[Pixels]) -> Pixels:
        return items[0] if len(items) == 1 else {key: torch.cat([item[key] for item in items]) for key in items[0]}


@dataclass(frozen=True)
class SiglipQwenLayout(Layout):
    """
    Args:
        as_released: The authors' models saw crops without antialiasing, and learned the field of view of the central
            square even from stretched frames.
    """

    patches: int
    canvases_wh: list[list[int]]
    as_released: bool

    markers = ("<image>", "<image>")
    tokens_after_row = 1  # a learned newline
    chat_template = CHATML_TEMPLATE.replace(
        "MEDIA", "{{ '<image>' + (' ' if not loop.last and loop.nextitem.type != 'text' else '\\n') }}"
    )

    def fit(self, frame: np.ndarray, fit: str, size_hw: tuple[int, int]) -> np.ndarray:
        if self.as_released and fit == "crop":
            return crop_as_released(frame, self.frame_size)
        return super().fit(frame, fit, size_hw)

    def view_size(self, source_hw: tuple[int, ...], fit: str) -> tuple[int, int]:
        return view_size(source_hw, "crop" if self.as_released and fit == "stretch" else fit)

    def frame(self, time: float, rows: int, columns: int) -> list[Piece]:
        return [Slots(TokenType.VISUAL, rows * (columns + self.tokens_after_row))]

    def frame_pixels(self, frames: np.ndarray) -> Pixels:
        sizes = torch.tensor(frames.shape[1:3]).expand(len(frames), 2)
        kinds = torch.full((len(frames),), ImageKind.FRAME)
        return super().frame_pixels(frames) | {"image_kinds": kinds, "image_sizes": sizes}

    def still(self, image: Image.Image, is_alone: bool) -> Still:
        side, array = self.frame_size, np.asarray(image)
        tiles = [self.fit(array, "stretch" if is_alone else "pad", (side, side))]
        count = self.patches**2
        if is_alone:
            tiling = plan_tiling((image.height, image.width), self.canvases_wh, side, self.patches)
            height, width = tiling.canvas_hw
            if width / image.width < height / image.height:
                size_wh = width, min(math.ceil(image.height * (width / image.width)), height)
            else:
                size_wh = min(math.ceil(image.width * (height / image.height)), width), height
            canvas = Image.new("RGB", (width, height))
            corner = (width - size_wh[0]) // 2, (height - size_wh[1]) // 2
            canvas.paste(image.resize(size_wh, int(self.image_processor.resample)), corner)
            array = np.asarray(canvas)
            tiles += [array[y : y + side, x : x + side] for y in range(0, height, side) for x in range(0, width, side)]
            count += tiling.grid_hw[0] * (tiling.grid_hw[1] + 1)
        pixels = super().frame_pixels(np.stack(tiles))
        pixels["image_kinds"] = torch.tensor([ImageKind.TILED if is_alone else ImageKind.WHOLE])
        pixels["image_sizes"] = torch.tensor([[image.height, image.width]])
        return Still([Slots(TokenType.VISUAL, count)], pixels)


class SmolVLMLayout(Layout):
    placeholder = "<image>"
    edge = "<fake_token_around_image>"

    def video(self, outline: VideoOutline) -> list[Piece]:
        what = "frames from a"
        if not outline.camera_tokens:
            what = f"{num2words(len(outline.times))} {what} {timedelta(seconds=int(outline.duration + 1e-6))} [H:MM:SS]"
        return [f"You are provided the following series of {what} video.\n", *super().video(outline), "\n\n"]

    def frame(self, time: float, rows: int, columns: int) -> list[Piece]:
        minutes, seconds = divmod(int(time + 1e-6), 60)
        opening = f"\nFrame from {minutes:02d}:{seconds:02d}:{self.edge}<global-img>"
        return [opening, Slots(TokenType.VISUAL, rows * columns), self.edge]

    def still(self, image: Image.Image, is_alone: bool) -> Still:
        size = {"longest_edge": self.frame_size}
        output = self.image_processor([[image]], max_image_size=size, return_row_col_info=True, return_tensors="pt")
        tile = Slots(TokenType.VISUAL, round(self.frame_size / self.token_size) ** 2)
        pieces: list[Piece] = []
        for row in range(int(output["rows"][0][0])):
            for column in range(int(output["cols"][0][0])):
                pieces += [f"{self.edge}<row_{row + 1}_col_{column + 1}>", tile]
            pieces.append("\n")
        pieces += ["\n" if pieces else "", f"{self.edge}<global-img>", tile, self.edge]
        return Still(pieces, {"pixel_values": output["pixel_values"][0]})

    def join(self, items: list[Pixels]) -> Pixels:
        return {"pixel_values": super().join(items)["pixel_values"].flatten(0, -4)[None]}  # upstream's five dimensions


class QwenVLLayout(Layout):
    markers = ("<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|><|video_pad|><|vision_end|>")
    chat_template = CHATML_TEMPLATE.replace("MEDIA", "<|vision_start|><|{{ item.type }}_pad|><|vision_end|>")

    def frame_hw(self, source_hw: tuple[int, int], fit: str) -> tuple[int, int]:
        height, width = view_size(source_hw, fit)
        side, root = self.frame_size / self.token_size, math.sqrt(height / width)
        return int(max(1, round(side * root)) * self.token_size), int(max(1, round(side / root)) * self.token_size)

    def frame(self, time: float, rows: int, columns: int) -> list[Piece]:
        return self._block(rows * columns)

    def _block(self, tokens: int) -> list[Piece]:
        return ["<|vision_start|>", Slots(TokenType.VISUAL, tokens), "<|vision_end|>"]

    def frame_pixels(self, frames: np.ndarray) -> Pixels:
        stock = self.image_processor
        normalised = super().frame_pixels(frames)["pixel_values"]
        sizes = stock.patch_size, stock.merge_size, stock.temporal_patch_size
        patches, rows, columns = stock.patchify(normalised, *sizes)
        grids = torch.tensor([[1, rows, columns]] * len(frames))
        return {"pixel_values": patches.flatten(0, 1), "image_grid_thw": grids}

    def still(self, image: Image.Image, is_alone: bool) -> Still:
        pixels = dict(self.image_processor([image], return_tensors="pt"))
        return Still(self._block(len(pixels["pixel_values"]) // self.image_processor.merge_size**2), pixels)


class Qwen3VLLayout(QwenVLLayout):
    def frame(self, time: float, rows: int, columns: int) -> list[Piece]:
        return [f"<{time:.1f} seconds>", *super().frame(time, rows, columns)]


LAYOUTS: dict[str, Callable[..., Layout]] = {
    "llava_onevision": SiglipQwenLayout,
    "smolvlm": SmolVLMLayout,
    "qwen2_5_vl": QwenVLLayout,
    "qwen3_vl": Qwen3VLLayout,
}
