"""The questions of a benchmark or a manifest, and files of predictions, in one form."""

import logging
from pathlib import Path
from typing import Any

from ...processing.datasets.dialects import with_our_keys
from ...processing.datasets.manifest import describe_unused, filled_fields, parse_row
from ...processing.datasets.media import shown_name
from ...processing.datasets.questions.prompts import benchmark_prompt
from ...processing.datasets.row_keys import SCORING
from ...processing.datasets.rows import forget_clips
from ...processing.datasets.storage import DataChoice, as_object, file_records, records_at
from ...processing.files.fingerprints import digest_of
from ..results import Items
from .media import Videos
from .spatial_benchmarks import BENCHMARKS, is_numeric, score_row

_VIDEO_COLUMNS = ("video", "scene_name", "video_path", "scene_id")
logger = logging.getLogger(__name__)


def _records(path: Path) -> list[tuple[str, dict[str, Any]]]:
    records = []
    for origin, record in file_records(path):
        try:
            records.append((origin, as_object(record)))
        except ValueError as error:
            raise ValueError(f"{origin} is not a JSON object; write one on each line.") from error
    if not records:
        raise ValueError(f"{path} has no rows; check that it is the right file.")
    return records


def _scored(name: str, origin: str, row: dict[str, Any], prediction: object) -> dict[str, Any]:
    try:
        return score_row(name, row, "" if prediction is None else str(prediction))
    except KeyError as error:
        raise ValueError(f"{origin} lacks {error}; add it.") from error
    except ValueError as error:
        raise ValueError(f"{origin}: {error}; correct the row.") from error


def score_file(name: str, path: Path) -> Items:
    items = []
    for origin, record in _records(path):
        if "prediction" not in record:
            raise ValueError(f"{origin} lacks 'prediction'; add it.")
        video = next((record[key] for key in _VIDEO_COLUMNS if key in record), origin)
        kept = {key: record[key] for key in SCORING if record.get(key) is not None}
        items.append(kept | {"id": origin, "video": str(video)} | _scored(name, origin, kept, record["prediction"]))
    return items


def manifest_questions(path: Path, choice: DataChoice | None = None) -> Items:
    """Each row's last assistant turn is the truth, and the turns before it are the question."""
    forget_clips()
    records, root = records_at(path, choice)
    questions, number = [], -1
    unused: set[str] = set()
    for number, (origin, record) in enumerate(records):
        try:
            record = as_object(record)
            row = parse_row(record, str(root), unused)
        except ValueError as error:
            raise ValueError(f"{origin}: {error}.") from error
        if "messages" not in row:
            continue
        *turns, answer = row["messages"]
        if answer["role"] != "assistant":
            raise ValueError(f"{origin}: its last turn is not the assistant's, so it has no true answer; add one.")
        question = {"question_type": "all", "ground_truth": "".join(filter(None, answer["content"]))}
        question |= {key: value for key, value in with_our_keys(filled_fields(record)).items() if key in SCORING}
        question["question_type"] = str(question["question_type"])
        media = row.get("video") or next(iter(row.get("images", ())), None)
        video = shown_name(media, root) if media else f"row {number}"
        questions.append(question | {"id": number, "video": video, "row": row | {"messages": turns}})
    if number < 0:
        raise ValueError(f"{path} has no rows; check that it is the right file.")
    if not questions:
        raise ValueError(f"{path} has no row with messages, so there is nothing to ask.")
    if len(questions) <= number:
        logger.warning("%d rows have no messages, and are left out", number + 1 - len(questions))
    for line in describe_unused(unused):
        logger.warning(line)
    return questions


def benchmark_questions(name: str, folder: Path, config: str | None) -> Items:
    """From a copy of the benchmark's repository."""
    benchmark, videos = BENCHMARKS[name], Videos(folder, name)
    records = _benchmark_rows(folder, config or benchmark.config, config in (None, benchmark.config))
    questions = []
    for number, record in enumerate(records):
        origin = f"{folder}, row {number + 1}"
        kept = {key: record[key] for key in SCORING if record.get(key) is not None}
        _scored(name, origin, kept, "")  # a row that cannot be scored stops the run before it starts
        try:
            video = benchmark.video.format(**record)
            options = None if is_numeric(name, record["question_type"]) else record["options"]
            text = benchmark_prompt(record["question"], options, benchmark.numeric_ending)
        except KeyError as error:
            raise ValueError(f"{origin} lacks {error}; check that this is {benchmark.repository}.") from error
        row = {"video": str(videos.find(video)), "messages": [{"role": "user", "content": [None, text]}]}
        questions.append(kept | {"id": record.get("id", number), "video": video, "row": row})
    return questions


def questions_digest(questions: Items) -> str:
    """Of the wordings and the true answers. It tells two versions of a benchmark apart where no revision is known."""
    return digest_of([one | {"row": one["row"]["messages"]} for one in questions])[:16]


def _benchmark_rows(folder: Path, config: str | None, is_default: bool) -> list[dict[str, Any]]:
    import pyarrow.parquet

    from ...processing.datasets.arrow_storage import load_dataset

    if (card := folder / "README.md").is_file() and b"configs:" in card.read_bytes():
        return load_dataset(str(folder), config, "test").to_list()
    plain = ("test.json*", "test.parquet", "test*.parquet", "data/test*.parquet") if is_default else ()
    for pattern in (f"{config}/*.parquet", f"*{config}*.parquet", *plain):
        if files := sorted(folder.glob(pattern)):
            if files[0].suffix != ".parquet":
                return [record for _, record in _records(files[0])]
            return [row for file in files for row in pyarrow.parquet.read_table(file).to_pylist()]
    wanted = "test.jsonl or test*.parquet" if is_default else f"questions for the config {config}"
    raise FileNotFoundError(f"{folder} has no {wanted}; name a copy of the benchmark's repository.")
