"""Which questions can share a pass, and a record of the answers so far."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import PartialState

from ...processing.datasets.manifest import Row, opens_with_its_only_video, videos_of
from ...processing.datasets.rows import BOUNDS, clip_key, open_frames
from ...processing.files.fingerprints import digest_of, fingerprint
from ...processing.files.outputs import check_output
from ...processing.video.images import ImageInput, to_rgb


def group_by_video(rows: list[Row]) -> list[list[int]]:
    """Positions of the rows that can share one pass: lone questions that follow the same clip."""
    groups: dict[Any, list[int]] = {}
    for position, row in enumerate(rows):
        contents = [turn["content"] for turn in row["messages"]]
        system = [turn["content"] for turn in row["messages"][:1] if turn["role"] == "system"]
        is_lone = opens_with_its_only_video(row) and len(contents[-1]) == 2 and len(contents) == 1 + len(system)
        groups.setdefault((clip_key(row), str(system)) if is_lone else position, []).append(position)
    return list(groups.values())


class AnswerLog:
    """A folder where each process notes answers as it gets them, so that a killed run can go on.

    An answer is filed under a digest of all that it came from, so it is never found for other inputs.
    """

    def __init__(self, folder: Path, settings: object) -> None:
        self.folder, self.state, self._settings = folder, PartialState(), digest_of(settings)
        self._fingerprints: dict[str, str] = {}
        check_output(folder, _is_a_log)
        folder.mkdir(parents=True, exist_ok=True)

    def describe(self, row: Row) -> str:
        """A digest of the question: its turns, its bounds and the content of its media."""
        images = [_image_digest(image) for image in row.get("images", ())]
        (video, bounds), *others = map(self._describe_video, videos_of(row) or [row])
        order = [row["media_kinds"]] if "media_kinds" in row else []
        return digest_of([video, images, bounds, row["messages"], *others, *order])

    def _describe_video(self, video: Row) -> tuple[str | None, list[object]]:
        name = str(video.get("frame_files", video.get("video")))
        if "video" in video and name not in self._fingerprints:
            self._fingerprints[name] = fingerprint(_frame_files(video))
        return self._fingerprints.get(name), [video.get(key) for key in BOUNDS]

    def key(self, description: str, max_new_tokens: int) -> str:
        return digest_of([self._settings, description, max_new_tokens])

    def add(self, answers: dict[str, Any]) -> None:
        with (self.folder / f"process-{self.state.process_index}.jsonl").open("a", encoding="utf-8") as file:
            # The line break comes first, because a killed run may have left half a line.
            file.writelines("\n" + json.dumps({"question": key, "prediction": text}) for key, text in answers.items())

    def read(self) -> dict[str, Any]:
        """Every process must call this. All of them get the same."""
        self.state.wait_for_everyone()
        entries = []
        for file in self.folder.glob("process-*.jsonl"):
            for line in file.read_text(encoding="utf-8").splitlines():
                with suppress(json.JSONDecodeError):  # cut off by a kill, so that question is asked again
                    entries.append(json.loads(line))
        self.state.wait_for_everyone()
        return {entry["question"]: entry["prediction"] for entry in entries}


def _is_a_log(folder: Path) -> bool:
    names = ("process-*.jsonl", "settings.json")
    return folder.is_dir() and all(any(map(file.match, names)) for file in folder.iterdir())


def _frame_files(row: Row) -> list[Path]:
    """A data set's frames may lie outside the path that names it."""
    if row.get("poses") != row["video"]:
        return list(map(Path, row.get("frame_files", [row["video"]])))
    frames = open_frames(row)
    return frames.files(np.arange(len(frames))) or [Path(frames.name)]


def _image_digest(image: ImageInput) -> str:
    if isinstance(image, str):
        return fingerprint([image])
    pixels = to_rgb(image)
    return f"{pixels.shape} {hashlib.sha256(pixels.tobytes()).hexdigest()}"
