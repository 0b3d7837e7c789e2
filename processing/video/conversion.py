"""From a decoder's frames to upright RGB pixels of one size."""

from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import ColorRange, VideoReformatter

from .hdr import HLG, PQ, to_standard_range

PYAV_VERSION = int(av.__version__.partition(".")[0])  # lmms-eval holds it at 15
# A scaler's threads deadlock processes that are forked later.
ONE_THREAD: dict[str, Any] = {"threads": 1} if PYAV_VERSION >= 17 else {}


@dataclass(frozen=True)
class DecodedFrame:
    """A decoded frame, with what only the decoder knows of it. A stream can change these on the way."""

    frame: av.VideoFrame
    pixel_aspect: float
    transfer: int
    primaries: int

    @classmethod
    def of(cls, frame: av.VideoFrame, codec: VideoCodecContext) -> "DecodedFrame":
        return cls(frame, float(codec.sample_aspect_ratio or 1), codec.color_trc, codec.color_primaries)


class RgbConverter:
    """A video's first `picture`, and the `aspect` of its pixels, set the size and the orientation of all."""

    def __init__(self, picture: DecodedFrame, aspect: float) -> None:
        first = picture.frame
        self._coded_wh = first.width, first.height
        self._stored_wh = round(first.width * aspect), first.height
        matrix: Any = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(matrix, np.int32)[:5].tolist()
        # The display matrix takes a stored pixel (x, y) to (a x + c y, b x + d y).
        self._transposed = abs(b) > abs(a)
        self._steps_yx = tuple(-1 if value < 0 else 1 for value in ((b, c) if self._transposed else (d, a)))
        self.size_hw = self._stored_wh if self._transposed else self._stored_wh[::-1]

    def __call__(self, picture: DecodedFrame) -> np.ndarray:
        frame, (width, height) = picture.frame, self._stored_wh
        if (frame.width, frame.height) != self._coded_wh:  # as a player does, it keeps its shape inside black bars
            shrink = min(width / (frame.width * picture.pixel_aspect), height / frame.height)
            width, height = round(shrink * frame.width * picture.pixel_aspect), round(shrink * frame.height)
        # PyAV 15 ignores the stream's colour matrix unless the two ranges differ. RGB is full range regardless.
        other = ColorRange.UNSPECIFIED if frame.color_range == ColorRange.JPEG else ColorRange.JPEG
        ranges: dict[str, Any] = {"src_color_range": frame.color_range, "dst_color_range": other}
        is_hdr = picture.transfer in (PQ, HLG)
        format = "gbrp" if is_hdr else "rgb24"  # the faster one rounds colour to 8 bits first, which shows in HDR
        rgb = VideoReformatter().reformat(frame, width, height, format, **ranges, **ONE_THREAD)
        pixels: np.ndarray = rgb.to_ndarray()
        if is_hdr:
            pixels = to_standard_range(pixels, picture.transfer, picture.primaries)
        if (width, height) != self._stored_wh:
            bars_yx = self._stored_wh[1] - height, self._stored_wh[0] - width
            pixels = np.pad(pixels, [*((bars // 2, bars - bars // 2) for bars in bars_yx), (0, 0)])
        return (pixels.transpose(1, 0, 2) if self._transposed else pixels)[:: self._steps_yx[0], :: self._steps_yx[1]]
