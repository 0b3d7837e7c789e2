"""`data questions`: a training and a test manifest of camera questions about some posed videos."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ...files.fingerprints import digest_of, fingerprint
from ...files.outputs import check_output
from ...files.text import starts_with, write_text
from ..manifest import Row
from ..readers import READ_OPTIONS
from ..record import PosedClip
from ..rows import open_bounded, posed_rows
from ..storage import DataChoice
from .camera import Question
from .clear_cases import clip_questions, slowest_movement

SOURCE = "camera-questions"  # each row starts with it, which marks a file as ours to replace
_SAMPLED_BYTES = 2**20
_SPLITS_TRIED = 20


@dataclass(frozen=True)
class QuestionSettings:
    """The options of `data questions`."""

    frames: int = 32
    seconds: float = 30.0
    test_share: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        if not (0 <= self.test_share < 1 and self.seconds > 0 and self.frames >= 2 and self.seed >= 0):
            raise ValueError("Give --test-share from 0 to below 1, --seconds above 0, --frames from 2, --seed from 0.")


class Asked(NamedTuple):
    question: Question
    clip: Row
    video: str  # a digest of its content, so that a copy under another name is the same video


def check_question_files(*files: Path) -> None:
    mark = json.dumps({"source": SOURCE}).removesuffix("}").encode()
    for file in files:
        check_output(file, lambda path: path.is_file() and starts_with(path, mark))


def write_questions(
    source: Path, train_file: Path, test_file: Path, settings: QuestionSettings, choice: DataChoice | None = None
) -> list[str]:
    """Returns a report, line by line."""
    check_question_files(train_file, test_file)
    rows, _ = posed_rows(source, choice)
    asked: list[Asked] = []
    videos = set()
    for row in tqdm(rows, "Reading poses", unit="video", leave=False, disable=None):
        try:
            clip = open_bounded(row)
        except (ValueError, OSError) as error:
            raise ValueError(f"{row['origin']}: {error}") from error
        videos.add(video := _digest(clip))
        asked += _ask_about(clip, row, video, settings)

    train, test = _split(asked, settings)
    if not train:
        raise ValueError(
            f"{source} gives no question: its cameras make no clear moves or turns, or always the same; add videos."
        )
    report: list[str] = []
    for file, chosen in ((train_file, train), (test_file, test)):
        if chosen:
            write_text(file, "".join(json.dumps(_row_of(one, file.parent)) + "\n" for one in chosen))
            report += _describe(chosen, file)
        else:
            file.unlink(missing_ok=True)  # an earlier run's would overlap with the new training file
    if settings.test_share and not test:
        report.append(f"Wrote no {test_file}: too few videos have questions with varied answers")
    if unused := len(videos - {one.video for one in train + test}):
        report.append(f"{unused:,} of {len(videos):,} videos gave no clear question, or only answers that are common")
    return report


def _digest(clip: PosedClip) -> str:
    files = clip.frames.files(np.array([0, len(clip.frames) - 1])) or [Path(clip.frames.name)]
    return fingerprint(files, _SAMPLED_BYTES)


def _ask_about(clip: PosedClip, row: Row, video: str, settings: QuestionSettings) -> Iterator[Asked]:
    """A long video is cut into equal clips."""
    if len(clip) < 2:
        return
    path = clip.trajectory()
    rng, min_speed = np.random.default_rng([settings.seed, int(video[:8], 16)]), slowest_movement(path)
    elapsed = path.timestamps - path.timestamps[0]
    count = max(int(np.ceil(elapsed[-1] / settings.seconds)), 1)
    numbers = np.minimum(elapsed / max(elapsed[-1], 1e-9) * count, count - 1).astype(int)
    for number in np.unique(numbers):
        if len(part := path[numbers == number]) > 1:
            bounds = {"start_frame": int(part.frame_indices[0]), "end_frame": int(part.frame_indices[-1])}
            own = row | bounds | {"is_metric": clip.is_metric}
            yield from (Asked(one, own, video) for one in clip_questions(part, settings.frames, min_speed, rng))


def _split(asked: list[Asked], settings: QuestionSettings) -> tuple[list[Asked], list[Asked]]:
    """Each video draws its own lot, so that it stays on its side when others are added.

    With few videos, that can leave a side without a balanced question. The nearest split that does not is taken then.
    """
    lots = {one.video: int(digest_of([one.video, settings.seed])[:8], 16) / 16**8 for one in asked}
    videos, drawn = sorted(lots, key=lots.__getitem__), sum(lot < settings.test_share for lot in lots.values())
    counts = sorted(range(1, len(videos)), key=lambda count: abs(count - drawn))[:_SPLITS_TRIED]
    rng = np.random.default_rng(settings.seed)
    for held_out in (set(videos[:count]) for count in counts if settings.test_share):
        train = _balanced([one for one in asked if one.video not in held_out], rng)
        test = _balanced([one for one in asked if one.video in held_out], rng)
        if train and test:
            return train, test
    return _balanced(asked, rng), []


def _balanced(asked: list[Asked], rng: np.random.Generator) -> list[Asked]:
    """Thin out a kind's common answers, and give the right option each letter in turn."""
    positions: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    kept = {position: one for position, one in enumerate(asked) if not one.question.choices}
    for position, one in enumerate(asked):
        if one.question.choices:
            positions[one.question.question_type][one.question.answer].append(position)
    for by_answer in positions.values():
        # The median, since one rare answer must not empty the kind. A kind with one answer teaches nothing.
        counts = sorted(map(len, by_answer.values()))
        limit = min(int(np.median(counts)), counts[-2]) if len(counts) > 1 else 0
        chosen = [position for own in by_answer.values() for position in rng.permutation(own)[:limit]]
        for turn, position in enumerate(rng.permutation(np.array(chosen, int))):
            question = asked[position].question
            choices = rng.permutation([choice for choice in question.choices if choice != question.answer]).tolist()
            choices.insert(turn % len(question.choices), question.answer)
            kept[position] = asked[position]._replace(question=replace(question, choices=tuple(choices)))
    return [kept[position] for position in sorted(kept)]


def _row_of(asked: Asked, folder: Path) -> Row:
    def relative(path: str) -> str:
        return Path(os.path.relpath(Path(path).parent.resolve() / Path(path).name, folder.resolve())).as_posix()

    row = {key: asked.clip[key] for key in ("video", "poses", *READ_OPTIONS) if key in asked.clip}
    row |= {key: relative(row[key]) for key in ("video", "poses", "intrinsics") if isinstance(row.get(key), str)}
    if "frame_files" in asked.clip:
        row["video"] = list(map(relative, asked.clip["frame_files"]))
    bounds = {key: asked.clip[key] for key in ("start_frame", "end_frame")}
    return {"source": SOURCE} | row | bounds | asked.question.row_keys()


def _describe(asked: list[Asked], file: Path) -> Iterator[str]:
    yield f"Wrote {len(asked):,} questions about {len({one.video for one in asked}):,} videos to {file}"
    for kind in sorted({one.question.question_type for one in asked}):
        own = [one.question for one in asked if one.question.question_type == kind]
        answers = Counter(question.answer for question in own if question.choices)
        counts = ", ".join(f"{answer} {count:,}" for answer, count in sorted(answers.items()))
        yield f"{len(own):>9,} {kind}" + (f" ({counts})" if counts else "")
