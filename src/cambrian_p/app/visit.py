"""What the page keeps and computes for one uploaded video."""

import base64
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from ..inference.facade import CambrianP
from ..processing.geometry.formats.writing import to_json
from ..processing.geometry.trajectory import Trajectory
from ..processing.video.decoding import ANY_TAGS, VideoFile

PICTURE_SIDE = 480
# FFmpeg also plays playlists, which can name any other file of the host.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif"


class Visit:
    def __init__(self, model: CambrianP, upload: Path, num_frames: int | None) -> None:
        try:
            av.open(str(upload), container_options={"format_whitelist": _CONTAINERS}, **ANY_TAGS).close()
        except av.FFmpegError as error:
            message = f"{upload.name} is damaged or not a video; use MP4, MOV, WebM, MKV, AVI or GIF."
            raise ValueError(message) from error
        self.model, self.upload, self.source = model, upload, VideoFile(upload)
        self.watched = model.watch(self.source, num_frames)
        self.transcript: list[str] = []

    def ask(self, question: str) -> str:
        """Returns all questions and answers so far."""
        (answer,) = self.watched.ask(question)
        self.transcript.append(f"Q: {question.strip()}\nA: {answer}")
        return "\n\n".join(self.transcript)

    def track(self, count: int, report: Callable[[float], Any]) -> Trajectory:
        return self.model.poses(self.source, count, progress=report)

    def scene(self, trajectory: Trajectory) -> dict[str, Any]:
        """What `viewer.js` draws: the trajectory's JSON form, with a picture for each pose."""
        return to_json(trajectory) | {"pictures": self.source.read(trajectory.frame_indices, _picture)}

    def save(self, trajectory: Trajectory) -> list[str]:
        folder = Path(tempfile.mkdtemp(dir=self.upload.parent))  # others may upload the same video
        files = [folder / "trajectory.json", folder / "trajectory.tum"]
        for file in files:
            trajectory.save(file)
        return list(map(str, files))


def _picture(index: int, frame: np.ndarray) -> str:
    image, encoded = Image.fromarray(frame), io.BytesIO()
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    image.save(encoded, "jpeg")
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
