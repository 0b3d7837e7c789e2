"""Asking a model many questions: each video once, over several processes, and resumably."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate import PartialState
from tqdm import tqdm

from ..processing.datasets.manifest import Row, conversation_of
from ..processing.datasets.rows import clip_bounds, open_posed
from ..processing.files import write_text
from ..processing.sampling import uniform_indices
from ..processing.trajectory_files import read_json
from ..processing.video import open_video
from .results import Items
from .spatial_benchmarks import score_row

_CLIP_KEYS = ("video", "start", "end", "start_frame", "end_frame")


@dataclass(frozen=True)
class Protocol:
    frames: int
    fit: str
    camera_tokens: bool
    repeat_frames: bool = True  # short videos fill all places, as in the authors' evaluation

    @classmethod
    def of(
        cls, processor: Any, frames: int | None = None, fit: str | None = None, camera_tokens: bool = True
    ) -> "Protocol":
        """The released checkpoints were evaluated on padded frames. Other models get the fit that they trained on."""
        usual_fit = "pad" if processor.layout_settings.get("as_released") else processor.fit
        return cls(frames or processor.num_frames, fit or usual_fit, camera_tokens and processor.camera_tokens)


def group_by_video(rows: list[Row]) -> list[list[int]]:
    """Positions of the rows that can share one pass: lone questions that follow the same clip."""
    groups: dict[Any, list[int]] = {}
    for position, row in enumerate(rows):
        contents = [turn["content"] for turn in row["messages"]]
        is_lone = "video" in row and len(contents) == 1 and [item is None for item in contents[0]] == [True, False]
        groups.setdefault(tuple(map(row.get, _CLIP_KEYS)) if is_lone else position, []).append(position)
    return list(groups.values())


def answer_group(model: Any, rows: list[Row], protocol: Protocol, max_new_tokens: int) -> list[str]:
    """Greedy answers of a `CambrianP` to one of `group_by_video`'s groups."""
    row, clip = rows[0], None
    if "video" in row:
        source = open_posed(row).frames if row.get("poses") == row["video"] else open_video(row["video"])
        first, last = clip_bounds(row, source)
        indices = first + uniform_indices(last - first + 1, protocol.frames, protocol.repeat_frames)
        clip = model.processor.clip(source, indices=indices, fit=protocol.fit, camera_tokens=protocol.camera_tokens)
    if len(rows) == 1:
        return [model.chat(conversation_of(row, clip), max_new_tokens)]
    return list(model.ask(clip, [one["messages"][0]["content"][1] for one in rows], max_new_tokens=max_new_tokens))


class AnswerLog:
    """A folder where each process notes answers as it gets them, so that a killed run can go on."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.folder, self.state = folder, PartialState()
        stamp = folder / "settings.json"
        if stamp.exists() and read_json(stamp) != settings:
            raise FileExistsError(f"{folder} holds answers from other settings; remove it, or choose another --out.")
        if self.state.is_main_process:
            write_text(stamp, json.dumps(settings))
        self.state.wait_for_everyone()

    def add(self, answers: dict[str, str]) -> None:
        with (self.folder / f"process-{self.state.process_index}.jsonl").open("a", encoding="utf-8") as file:
            # The line break comes first, because a killed run may have left half a line.
            file.writelines("\n" + json.dumps({"question": key, "prediction": text}) for key, text in answers.items())

    def read(self) -> dict[str, str]:
        """Every process must call this. All of them get the same."""
        self.state.wait_for_everyone()
        entries = []
        for file in self.folder.glob("process-*.jsonl"):
            for line in file.read_text(encoding="utf-8").splitlines():
                with suppress(json.JSONDecodeError):  # cut off by a kill, so that question is asked again
                    entries.append(json.loads(line))
        self.state.wait_for_everyone()
        return {entry["question"]: entry["prediction"] for entry in entries}


def run_questions(model: Any, name: str, questions: Items, protocol: Protocol, tokens: int, log: AnswerLog) -> Items:
    """Returns the scored questions. Processes take whole videos in turn."""
    prompts = ["".join(filter(None, question["row"]["messages"][-1]["content"])) for question in questions]
    keys = [f"{one['video']} {one['id']} {prompt}" for one, prompt in zip(questions, prompts, strict=True)]
    answered = log.read()
    remaining = [(key, one["row"]) for key, one in zip(keys, questions, strict=True) if key not in answered]
    groups = group_by_video([row for _, row in remaining])[log.state.process_index :: log.state.num_processes]
    for group in tqdm(groups, unit="video", leave=False, disable=None):
        rows = dict(remaining[position] for position in group)
        log.add(dict(zip(rows, answer_group(model, list(rows.values()), protocol, tokens), strict=True)))
    answered = log.read()
    return [
        {column: value for column, value in question.items() if column != "row"}
        | {"prompt": prompt, "prediction": answered[key], **score_row(name, question, answered[key])}
        for question, prompt, key in zip(questions, prompts, keys, strict=True)
    ]
