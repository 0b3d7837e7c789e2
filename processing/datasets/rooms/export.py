"""Rooms as files: a video, its poses, and manifest rows."""

import json
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image
from tqdm import tqdm

from ...files.outputs import check_output
from ...files.text import MAKER, has_our_mark, replacing, write_text
from ...geometry.trajectory_output import was_written_here
from ...video.conversion import ONE_THREAD
from .questions import room_questions
from .room import Room


def write_video(room: Room, path: Path) -> None:
    if room.size_hw[0] % 2 or room.size_hw[1] % 2:
        raise ValueError(f"H.264 needs an even height and width; got {room.size_hw[0]} and {room.size_hw[1]}.")
    with replacing(path) as partial, av.open(str(partial), "w") as container:
        container.metadata["comment"] = MAKER
        stream = container.add_stream("libx264", rate=room.fps, options={"crf": "20", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = room.size_hw
        for pixels in room.stream(range(len(room)), lambda _, frame: frame):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            container.mux(stream.encode(VideoReformatter().reformat(frame, format="yuv420p", **ONE_THREAD)))
        container.mux(stream.encode())


def write_rooms(folder: Path, split: str, seeds: range, size_hw: tuple[int, int], seconds: float, depth: bool) -> int:
    """Write each room's files, and a manifest of their questions. Returns the number of questions."""
    check_output(manifest := folder / "manifest.jsonl")
    for stem in (f"{split}-room-{seed}" for seed in seeds):  # only what an unfinished run left may be replaced
        check_output(video := folder / f"{stem}.mp4", has_our_mark)
        check_output(folder / f"{stem}.json", was_written_here)
        if not video.exists():
            check_output(folder / f"{stem}-depth")
    rows = []
    for seed in tqdm(seeds, "Rendering", unit="room", leave=False, disable=None):
        rows += write_room(Room(split, seed, size_hw, seconds), folder, depth)
    write_text(manifest, "".join(json.dumps(row) + "\n" for row in rows))
    return len(rows)


def write_room(room: Room, folder: Path, depth: bool = False) -> list[dict[str, Any]]:
    """Returns a manifest row for each question, with the benchmarks' columns beside ours."""
    stem = room.name.replace(" ", "-")
    write_video(room, folder / f"{stem}.mp4")
    room.posed.trajectory().save(folder / f"{stem}.json")
    for index in range(len(room)) if depth else ():
        with replacing(folder / f"{stem}-depth" / f"{index:05d}.png") as partial:
            Image.fromarray((1000 * room.cast(index, room.size_hw)[0]).round().astype(np.uint16)).save(partial)
    row = {"video": f"{stem}.mp4", "poses": f"{stem}.json", "is_metric": True}
    return [row | question.row_keys() for question in room_questions(room)]
