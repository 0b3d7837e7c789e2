"""HDR video as ordinary pictures. FFmpeg's `tonemap` filter fills a colour table once, which every frame then uses."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np
from PIL import Image, ImageFilter

PQ, HLG = 16, 18  # FFmpeg's numbers for the two transfer functions of BT.2100
BT709 = 1  # and for the primaries of ordinary video
WHITE_NITS, PEAK_NITS = 203, 1000  # BT.2408's white of a sheet of paper, and its reference display
TABLE_SIDE = 52  # a node at every fifth level
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
_BT709_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def to_standard_range(pixels: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """`pixels` are the HDR signal as uint8 RGB."""
    colours = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA).view("<u4") & 0xFFFFFF
    return cv2.cvtColor(_every_colour(transfer, primaries).take(colours).view(np.uint8), cv2.COLOR_RGBA2RGB)


@cache
def _every_colour(transfer: int, primaries: int) -> np.ndarray:
    """64 MB, by packed colour. Looking a pixel up there is eight times as fast as interpolating it."""
    table, coarse = np.arange(2**24, dtype="<u4"), _colour_table(transfer, primaries)
    for colours in table.view(np.uint8).reshape(256, 256, 256, 4):
        colours[...] = np.asarray(Image.fromarray(colours).filter(coarse))
    return table


def _colour_table(transfer: int, primaries: int) -> ImageFilter.Color3DLUT:
    levels = np.linspace(0, 1, TABLE_SIDE)
    signal = np.stack(np.meshgrid(levels, levels, levels, indexing="ij")[::-1], -1)  # red varies fastest
    light = (_pq_nits(signal) if transfer == PQ else _hlg_nits(signal)) / WHITE_NITS
    if primaries != BT709:
        light = light @ _BT709_FROM_BT2020.T
    mapped = _tone_map(light.clip(min=0).reshape(TABLE_SIDE, -1, 3))
    return ImageFilter.Color3DLUT(TABLE_SIDE, (mapped.clip(0, 1) ** (1 / 2.4)).astype(np.float32).ravel())  # BT.1886


# PyAV's FFmpeg is built without `zscale`, the filter that would undo these two.
def _pq_nits(signal: np.ndarray) -> np.ndarray:
    """BT.2100, Table 4."""
    root = signal ** (1 / 78.84375)
    return 10000 * ((root - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    """BT.2100, Table 5."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return PEAK_NITS * (scene @ _BT2020_LUMINANCE)[..., None] ** 0.2 * scene


def _tone_map(light: np.ndarray) -> np.ndarray:
    """Leaves light up to half of white as it is, and compresses the rest without changing its hue."""
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(light, np.float32), "gbrpf32le")
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    curve = graph.add("tonemap", f"tonemap=mobius:param=0.5:desat=0:peak={PEAK_NITS / WHITE_NITS}")
    graph.link_nodes(source, curve, graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull().to_ndarray()
