"""Exact frames from a video file, with PyAV.

Headers lie about counts and rates, so the file is indexed from its packets, once, without decoding.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoStream

from .conversion import PYAV_VERSION, DecodedFrame, RgbConverter
from .sources import FrameLoader, FrameSource

ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if PYAV_VERSION < 19 else {}
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif"
MAX_REORDERED = 17  # a keyframe, and the most frames that a codec lets come after it but show before it


@dataclass(frozen=True)
class _Run:
    """Packets to decode in one go, from a keyframe on, and the frames wanted of them."""

    first_packet: int
    last_packet: int
    frames: list[int]


class VideoFile(FrameSource):
    """Holds no open handle, so it is safe to share with threads and forked workers."""

    may_have_cuts = True

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path, self.name = path.absolute(), name or str(path)
        with self._open() as (container, stream):
            self._index(container, stream)
            aspect = float(stream.sample_aspect_ratio or 1)
        picture = next(self._decode([0]))
        self._to_rgb = RgbConverter(picture, aspect)
        self.size_hw = self._to_rgb.size_hw
        self._first: np.ndarray | None = self._to_rgb(picture)  # most reads start here, so the first one takes it

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        try:
            # A playlist saved under a video's name must not reach the network.
            options = {"protocol_whitelist": "file"}
            with av.open(str(self.path), container_options=options, **ANY_TAGS) as container:
                cover = av.stream.Disposition.attached_pic
                streams = [stream for stream in container.streams.video if not stream.disposition & cover]
                if not streams:
                    raise ValueError(f"{self.name} has no video stream; give a video, not an audio file.")
                yield container, streams[0]
        except av.FFmpegError as error:
            raise ValueError(
                f"{self.name} is unreadable ({error.strerror}); it is truncated, damaged or not a video, so copy or "
                "export it again."
            ) from error

    def _index(self, container: InputContainer, stream: VideoStream) -> None:
        packets, size_is_short = [], False
        last_times: dict[int, int] = {}
        for packet in container.demux():
            if packet.size and packet.pts is not None:
                owner = packet.stream_index
                last_times[owner] = max(last_times.get(owner, 0), packet.pts + (packet.duration or 0))
            if packet.size and packet.stream_index == stream.index:
                packets.append((packet.pts, packet.dts, packet.is_keyframe, packet.is_discard, packet.duration))
                size_is_short = packet.is_corrupt
        if not packets:
            raise ValueError(f"{self.name} has no frames; copy or export it again.")
        self._pts, self._dts, is_key, is_hidden, durations = zip(*packets, strict=True)

        kind = container.format.name
        end = max((time * _tick(container.streams[owner]) for owner, time in last_times.items()), default=0)
        missing_seconds = (container.duration or 0) / av.time_base - end
        if kind == "avi":  # its count includes dropped frames, and it numbers packets by their slot
            is_short = stream.frames > self._dts[-1] + 3
        elif "matroska" in kind:  # it has no count, and may not say how long the last frame lasts
            longest_frame = np.diff(sorted(self._pts), prepend=min(self._pts)).max() * _tick(stream)
            is_short = missing_seconds > 0.5 + longest_frame
        else:  # an edit list also hides frames, but then the duration leaves them out too
            is_short = stream.frames > len(packets) and missing_seconds > 0.1
        if is_short or size_is_short:
            raise ValueError(f"{self.name} is truncated: it ends after {len(packets)} frames; copy it again.")

        self._keys = np.flatnonzero(is_key) if any(is_key) else np.zeros(1, np.int64)
        shown = np.flatnonzero(~np.array(is_hidden))
        shown = shown[shown >= self._keys[0]]
        clock_runs_back = any(np.diff([dts for dts in self._dts if dts is not None]) < 0)  # as in joined recordings
        # Without true presentation times, only counting frames from the start tells which is which. An MPEG program
        # stream gives a time only now and then, and FFmpeg guesses the others anew after each seek.
        has_true_times = kind not in ("avi", "mpeg") and None not in self._pts and not clock_runs_back
        self._can_seek = has_true_times and len(set(self._pts)) == len(packets)
        if self._can_seek:
            pts = np.array(self._pts)
            shown = shown[pts[shown] >= pts[self._keys[0]]]  # a cut open GOP's first frames cannot be decoded
            self._packet_of = shown[np.argsort(pts[shown])]
            self._key_pts = pts[self._keys]
            times = pts[self._packet_of] * _tick(stream)
            self.frames_hidden_before = int((pts < pts[self._packet_of[0]]).sum())
        else:
            # Frames that need one from before a cut cannot be decoded. A joined file can have them anywhere.
            tried = len(packets) if clock_runs_back else MAX_REORDERED
            num_lost = (shown < self._keys[0] + tried).sum() - self._count_decoded(tried)
            shown = shown[max(num_lost, 0) :]
            if kind != "mpeg" and None not in self._dts and all(np.diff(self._dts) > 0):
                times = np.array(self._dts)[shown] * _tick(stream)
            elif kind in ("mpeg", "mpegts") and all(durations):
                times = np.cumsum([0, *durations])[shown] * _tick(stream)
            else:
                times = np.arange(len(shown)) / float(stream.guessed_rate or 25)
        self.timestamps = times - times[0]

    def _count_decoded(self, num_packets: int) -> int:
        with self._open() as (container, stream):
            packets = islice(self._from_first_keyframe(container, stream), num_packets)
            count = sum(len(stream.codec_context.decode(packet)) for packet in chain(packets, [None]))
        if not count:
            raise ValueError(f"{self.name} is damaged: its first frames cannot be decoded; export it again.")
        return count

    def _from_first_keyframe(self, container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
        return islice((packet for packet in container.demux(stream) if packet.size), int(self._keys[0]), None)

    def loaders(self, indices: Sequence[int]) -> Iterator[FrameLoader]:
        first, self._first = self._first, None
        if first is not None and indices[0] == 0:
            yield lambda: first
            indices = indices[1:]
        if len(indices):
            yield from (partial(self._to_rgb, picture) for picture in self._decode(indices))

    def _decode(self, indices: Sequence[int]) -> Iterator[DecodedFrame]:
        count = 0
        with self._open() as (container, stream):
            codec = stream.codec_context
            # FFmpeg 7 crashes if it seeks in Theora with a thread for each frame.
            codec.thread_type = "AUTO" if len(indices) > 1 and codec.name != "theora" else "SLICE"
            for frame in (self._by_time if self._can_seek else self._by_count)(container, stream, indices):
                count += 1
                yield DecodedFrame.of(frame, codec)
        if count < len(indices):
            raise ValueError(f"{self.name} is damaged: frame {indices[count]} cannot be decoded; export it again.")

    def _by_count(
        self, container: InputContainer, stream: VideoStream, indices: Sequence[int]
    ) -> Iterator[av.VideoFrame]:
        wanted = set(indices)
        packets = chain(self._from_first_keyframe(container, stream), [None])  # None drains the decoder
        frames = chain.from_iterable(map(stream.codec_context.decode, packets))
        for index, frame in enumerate(islice(frames, indices[-1] + 1)):
            if index in wanted:
                yield frame

    def _by_time(
        self, container: InputContainer, stream: VideoStream, indices: Sequence[int]
    ) -> Iterator[av.VideoFrame]:
        codec = stream.codec_context
        for run in self._plan(indices):
            expected = [self._pts[self._packet_of[index]] for index in reversed(run.frames)]
            wanted = set(expected)
            for packet in self._packets(container, stream, run):
                if packet is not None and codec.name in ("h264", "hevc"):  # others read this only once
                    codec.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
                for frame in codec.decode(packet):
                    if expected and frame.pts == expected[-1]:
                        expected.pop()
                        yield frame
            if expected:
                return
            codec.flush_buffers()

    def _plan(self, indices: Sequence[int]) -> list[_Run]:
        runs: list[_Run] = []
        for index in indices:
            packet = int(self._packet_of[index])
            key = int(self._keys[max(np.searchsorted(self._key_pts, self._pts[packet], side="right") - 1, 0)])
            if runs and key <= runs[-1].last_packet + 1:
                run = runs.pop()
                run.frames.append(index)
                runs.append(_Run(run.first_packet, max(run.last_packet, packet), run.frames))
            else:
                runs.append(_Run(key, packet, [index]))
        return runs

    def _packets(self, container: InputContainer, stream: VideoStream, run: _Run) -> Iterator[av.Packet | None]:
        """The run's packets, then None to drain the decoder."""
        first, last = self._pts[run.first_packet], self._pts[run.last_packet]
        # Containers seek by different clocks, and some overshoot. Skipping packets from further back costs little.
        earlier = self._keys[max(int(np.searchsorted(self._keys, run.first_packet)) - 2, 0)]
        for target in (first, self._pts[earlier], self._pts[0] - int(10 / _tick(stream))):
            container.seek(target, stream=stream)
            started = False
            for packet in container.demux(stream):
                if not packet.size:
                    continue
                started = started or packet.pts == first
                if started:
                    yield packet
                    if packet.pts == last:
                        yield None
                        return
                elif packet.is_keyframe and packet.pts > first:
                    break


def _tick(stream: av.stream.Stream) -> float:
    """The seconds in one unit of the stream's times."""
    return float(stream.time_base or 0)


def open_video_file(path: Path) -> VideoFile:
    status = path.stat()
    if not status.st_size:
        raise ValueError(f"{path} is unreadable: the file is empty; copy or download it again.")
    return _indexed(path, path.absolute(), status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=32)
def _indexed(path: Path, *identity: object) -> VideoFile:
    return VideoFile(path)


def open_upload(path: Path, name: str, max_pixels: float = math.inf) -> VideoFile:
    """A stranger's file, which messages call `name`. FFmpeg also plays playlists, which can name other files."""
    try:
        with av.open(str(path), container_options={"format_whitelist": _CONTAINERS}, **ANY_TAGS) as container:
            sizes = [(stream.width, stream.height) for stream in container.streams.video]
    except av.FFmpegError as error:
        raise ValueError(f"{name} is damaged or not a video; use MP4, MOV, WebM, MKV, AVI or GIF.") from error
    for width, height in sizes:
        if width * height > max_pixels:
            raise ValueError(f"{name} is {width} by {height}, over {max_pixels:,} pixels; make it smaller.")
    return VideoFile(path, name)
