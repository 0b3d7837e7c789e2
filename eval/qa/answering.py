"""Asking a model many questions: each video once, over several processes, and resumably."""

from dataclasses import dataclass

from tqdm import tqdm

from ...inference.batch.log import AnswerLog, group_by_video
from ...inference.facade import CambrianP
from ...processing.datasets.manifest import Row, conversation_of, videos_of
from ...processing.datasets.rows import clip_bounds, open_frames
from ...processing.processing_cambrian_p import CambrianPProcessor
from ..results import Items
from .spatial_benchmarks import score_row


@dataclass(frozen=True)
class Protocol:
    frames: int
    fit: str
    camera_tokens: bool
    repeat_frames: bool = True  # short videos fill all places, as in the authors' evaluation

    @classmethod
    def of(
        cls,
        processor: CambrianPProcessor,
        frames: int | None = None,
        fit: str | None = None,
        camera_tokens: bool = True,
    ) -> "Protocol":
        """The released checkpoints were evaluated on padded frames. Other models get the fit that they trained on."""
        usual_fit = "pad" if processor.layout_settings.get("as_released") else processor.fit
        return cls(frames or processor.num_frames, fit or usual_fit, camera_tokens and processor.camera_tokens)


def answer_group(model: CambrianP, rows: list[Row], protocol: Protocol, max_new_tokens: int) -> list[str]:
    """Greedy answers to one of `group_by_video`'s groups."""
    options, clips = {key: value for key, value in vars(protocol).items() if key != "frames"}, []
    for video in videos_of(rows[0]):
        source = open_frames(video)
        clips.append(model.processor.clip(source.between(*clip_bounds(video, source)), protocol.frames, **options))
    return list(model.chat_together([conversation_of(row, clips) for row in rows], max_new_tokens))


def run_questions(
    model: CambrianP, name: str, questions: Items, protocol: Protocol, tokens: int, log: AnswerLog
) -> Items:
    """Returns the scored questions. Processes take whole videos in turn."""
    prompts = ["".join(filter(None, question["row"]["messages"][-1]["content"])) for question in questions]
    inputs = [log.describe(one["row"]) for one in tqdm(questions, "Reading", leave=False, disable=None, delay=1)]
    keys = [log.key(description, tokens) for description in inputs]
    answered = log.read()
    remaining = [(key, one["row"]) for key, one in zip(keys, questions, strict=True) if key not in answered]
    groups = group_by_video([row for _, row in remaining])[log.state.process_index :: log.state.num_processes]
    for group in tqdm(groups, unit="video", leave=False, disable=None):
        rows = dict(remaining[position] for position in group)
        log.add(dict(zip(rows, answer_group(model, list(rows.values()), protocol, tokens), strict=True)))
    answered = log.read()
    items = []
    for question, prompt, description, key in zip(questions, prompts, inputs, keys, strict=True):
        item = {column: value for column, value in question.items() if column != "row"}
        item |= {"prompt": prompt, "input": description[:16], "prediction": answered[key]}
        items.append(item | score_row(name, question, answered[key]))
    return items
