"""What a camera did between two moments, as questions in VSTI-Bench's formats."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .prompts import benchmark_prompt

MOVEMENT, TURN, DISPLACEMENT = "camera_movement_direction", "camera_turn_direction", "camera_displacement"
MOVES, SIDES = ("forward", "right", "backward", "left"), ("left", "right")
# Each kind's wording and its options.
CAMERA_KINDS: dict[str, tuple[str, tuple[str, ...]]] = {
    MOVEMENT: ("Which way did the camera move?", MOVES),
    TURN: ("Which way did the camera turn?", SIDES),
    DISPLACEMENT: ("How far, in meters, did the camera move?", ()),
}
MIN_TURN_DEG = 10
MAX_OFF_AXIS_DEG = 30


@dataclass(frozen=True)
class Question:
    question_type: str
    question: str
    choices: tuple[str, ...]
    answer: str

    @property
    def options(self) -> list[str]:
        return lettered(self.choices)

    @property
    def ground_truth(self) -> str:
        return "ABCD"[self.choices.index(self.answer)] if self.choices else self.answer

    @property
    def benchmark_prompt(self) -> str:
        return benchmark_prompt(self.question, self.options)

    def row_keys(self) -> dict[str, Any]:
        """A manifest's `messages`, with the benchmarks' columns beside them."""
        asked, told = self.benchmark_prompt, self.ground_truth
        turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": told}]
        columns = {"question_type": self.question_type, "question": self.question, "options": self.options or None}
        return {"messages": turns, **columns, "ground_truth": told}


def lettered(choices: tuple[str, ...]) -> list[str]:
    return [f"{letter}. {choice}" for letter, choice in zip("ABCD", choices, strict=False)]


def headings_deg(world_from_camera: np.ndarray) -> np.ndarray:
    """Where each camera faces, seen from above in a world whose y points down. A turn to the right raises it."""
    return np.degrees(np.unwrap(np.arctan2(world_from_camera[:, 0, 2], world_from_camera[:, 2, 2])))


def camera_answers(world_from_camera: np.ndarray, min_shift: float) -> dict[str, str]:
    """By kind, for the way from the first pose to the last in a world whose y points down.

    A movement is relative to where the camera first faced. A direction that is not distinct is left out.
    """
    headings, answers = headings_deg(world_from_camera), {}
    shift = world_from_camera[-1, :3, 3] - world_from_camera[0, :3, 3]
    quarters = (np.degrees(np.arctan2(shift[0], shift[2])) - headings[0]) / 90
    if np.hypot(shift[0], shift[2]) > min_shift and abs(quarters - round(quarters)) < MAX_OFF_AXIS_DEG / 90:
        answers[MOVEMENT] = MOVES[round(quarters) % 4]
    if abs(turn := headings[-1] - headings[0]) > MIN_TURN_DEG:
        answers[TURN] = SIDES[int(turn > 0)]
    return answers | {DISPLACEMENT: f"{max(np.linalg.norm(shift), 0.1):.1f}"}


def camera_question(kind: str, answer: str, when: str = "") -> Question:
    """`when` is such as `between frame 3 and frame 9 of 32`. Without it, the question is about the whole video."""
    wording, choices = CAMERA_KINDS[kind]
    return Question(kind, wording.replace("?", f" {when}?") if when else wording, choices, answer)
