"""Video that cannot be read twice: a pipe, a camera, or an RTSP or HTTP stream."""

import errno
import math
import re
import sys
import threading
import time
from collections.abc import Iterator
from fractions import Fraction
from queue import Empty, SimpleQueue
from typing import NamedTuple

import av
import numpy as np

from .conversion import DecodedFrame, RgbConverter
from .decoding import ANY_TAGS

_ADDRESS = re.compile(r"(rtsps?|https?)://", re.IGNORECASE)
_CAMERA = re.compile(r"camera:.+|/dev/video\d+")
# By platform: FFmpeg's device, and how it names a camera.
_CAMERA_DEVICES = {
    "darwin": ("avfoundation", "{}:none"),
    "win32": ("dshow", "video={}"),
    "linux": ("v4l2", "/dev/video{}"),
}
_NETWORK = "http,https,tcp,tls,rtsp,rtsps,rtp,srtp,udp,crypto"  # so that a playlist cannot name a local file
_QUICK_START = {"analyzeduration": "500000"}  # microseconds of the stream that FFmpeg studies before it gives a frame
TIMEOUT_SECONDS = 15
MAX_DELAY = 0.5  # seconds that a frame may wait for the model
MAX_LEAD = 5.0  # a source that is this many seconds ahead of the clock is a recording
CATCH_UP_RATE, WARM_UP = 0.25, 3.0  # how quickly the wait that the model's start caused must shrink, and from when
_POLL = 0.05


class LiveFrame(NamedTuple):
    frame_index: int  # dropped frames count too
    timestamp: float  # seconds from the first frame
    pixels: np.ndarray


def is_live(name: str) -> bool:
    return name == "-" or bool(_ADDRESS.match(name) or _CAMERA.fullmatch(name))


class LiveVideo:
    """It starts to receive at once, and keeps what arrives until `frames` is read.

    If the reader falls behind, frames are dropped and counted in `num_dropped`. A recording that arrives through a pipe
    or a download loses none: the source waits instead.
    """

    def __init__(self, name: str) -> None:
        self.name = "standard input" if name == "-" else re.sub(r"(?<=://)[^/]*@|\?.*", "", name)  # no password or key
        self.num_dropped = self.num_damaged = 0
        self.error: str | None = None  # why it ended early
        try:
            self._container = _open(name)
        except av.FFmpegError as error:
            fix = "send a format that streams, such as -f mpegts or -f nut" if name == "-" else "check that it is on"
            raise ValueError(f"{self.name} cannot be opened ({error.strerror}); {fix}.") from None
        if not self._container.streams.video:
            raise ValueError(f"{self.name} has no video stream; give a video, not sound alone.")
        self._stream = self._container.streams.video[0]
        self._may_be_recorded = not (_CAMERA.fullmatch(name) or name.lower().startswith("rtsp"))
        self._may_be_recorded &= "hls" not in self._container.format.name or bool(self._container.duration)
        self._is_recorded = False
        self._packets: SimpleQueue[tuple[av.Packet, float] | None] = SimpleQueue()
        self._stopped = threading.Event()
        threading.Thread(target=self._receive, daemon=True).start()

    def stop(self) -> None:
        """`frames` ends at the next frame. It is safe in a signal handler, and from any thread."""
        self._stopped.set()

    def frames(self) -> Iterator[LiveFrame]:
        codec, to_rgb, clock = self._stream.codec_context, None, _Clock(float(self._stream.guessed_rate or 30))
        started, backlog, index = time.monotonic(), None, -1
        for packet, arrival in self._waiting_packets():
            try:
                decoded = codec.decode(packet)
            except av.FFmpegError:  # as where a stream is joined between two keyframes
                self.num_damaged += 1
                continue
            for frame in decoded:
                now, index, timestamp = time.monotonic(), index + 1, clock.time_of(frame)
                backlog = now - arrival if backlog is None else backlog
                allowed = MAX_DELAY + max(backlog + WARM_UP - CATCH_UP_RATE * (now - started), 0)
                if now - arrival > allowed and not self._is_recorded and not self._packets.empty():
                    self.num_dropped += 1
                    continue
                picture = DecodedFrame.of(frame, codec)
                to_rgb = to_rgb or RgbConverter(picture, picture.pixel_aspect)
                yield LiveFrame(index, timestamp, to_rgb(picture))

    def _waiting_packets(self) -> Iterator[tuple[av.Packet, float]]:
        while not self._stopped.is_set():
            try:
                entry = self._packets.get(timeout=_POLL)
            except Empty:
                continue
            if entry is None:
                return
            yield entry

    def _receive(self) -> None:
        """Packets are kept as they are, since decoded frames would take a hundred times the memory."""
        started, rate = time.monotonic(), float(self._stream.guessed_rate or 30)
        clock, lead = _Clock(rate), 0.0
        try:
            for packet in self._container.demux(self._stream):
                self._packets.put((packet, time.monotonic()))
                lead = clock.time_at(packet.dts, packet.time_base) - (time.monotonic() - started)
                self._is_recorded |= self._may_be_recorded and lead > MAX_LEAD
                while self._is_recorded and self._packets.qsize() > MAX_LEAD * rate and not self._stopped.wait(_POLL):
                    pass
                if self._stopped.is_set():
                    break
        except av.FFmpegError as error:
            last = av.Packet()  # an empty one makes the decoder give its last frames
            last.time_base = self._stream.time_base or Fraction(1)
            self._packets.put((last, time.monotonic()))
            # An HTTP stream of no stated length ends by closing, which FFmpeg calls an error too.
            if not (error.errno == errno.EIO and self.name.lower().startswith("http") and self._container.size < 0):
                self.error = f"{self.name} broke off ({error.strerror})"
        finally:
            self._is_recorded |= self._may_be_recorded and lead > 1  # a short one may end before it shows its lead
            self._packets.put(None)


class _Clock:
    """Seconds from the first frame. They never go back, even if the source's own times do or are missing."""

    def __init__(self, rate: float) -> None:
        self._step, self._time, self._previous = 1 / rate, -1 / rate, math.nan

    def time_of(self, frame: av.VideoFrame) -> float:
        return self.time_at(frame.pts, frame.time_base)

    def time_at(self, ticks: int | None, unit: Fraction | None) -> float:
        own = float(ticks * unit) if ticks is not None and unit else math.nan
        self._time += own - self._previous if own > self._previous else self._step
        self._previous = own
        return self._time


def _open(name: str) -> av.container.InputContainer:
    if name == "-":
        return av.open("pipe:0", container_options={"protocol_whitelist": "pipe"} | _QUICK_START, **ANY_TAGS)
    if _CAMERA.fullmatch(name):
        device, pattern = _CAMERA_DEVICES.get(sys.platform, _CAMERA_DEVICES["linux"])
        camera = pattern.format(name.removeprefix("camera:")) if name.startswith("camera:") else name
        return av.open(camera, format=device, container_options={"framerate": "30"})
    # Over UDP, a busy machine loses packets.
    options = {"protocol_whitelist": _NETWORK, "rtsp_flags": "prefer_tcp"} | _QUICK_START
    return av.open(name, container_options=options, timeout=TIMEOUT_SECONDS, **ANY_TAGS)
