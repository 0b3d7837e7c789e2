"""Questions about a room, in the formats of VSI-Bench and VSTI-Bench.

Each is asked only where five frames a second show its answer clearly. Symmetry in the generator, or shuffled options,
balance the answers.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np

from ..questions.camera import CAMERA_KINDS, SIDES, Question, camera_answers, camera_question, lettered
from ..questions.prompts import benchmark_prompt
from .room import OBJECTS, Placed, Room
from .walks import STEP

MIN_SHIFT = 0.4  # metres
VIEW = 36, 36

# Each kind's wording and its options. A {} stands for an object's name.
KINDS: dict[str, tuple[str, tuple[str, ...]]] = {
    **CAMERA_KINDS,
    "object_counting": ("How many {}(s) can be seen?", ()),
    "object_rel_distance": ("Which is closer to the {}: the {} or the {}?", ("{}", "{}")),
    "object_rel_direction_easy": ("If I stand by the {} and face the {}, is the {} to my left or right?", SIDES),
    "obj_appearance_order": ("In which order do the {}, the {} and the {} first appear?", ("{}, {}, {}",) * 4),
}


def known_questions() -> dict[str, list[str]]:
    """Every wording that `conversation` can give, for `CambrianPProcessor.known_questions`."""
    bare = [wording for wording, _ in KINDS.values()]
    full = [benchmark_prompt(wording, lettered(choices)) for wording, choices in KINDS.values()]
    return {"templates": bare + full, "names": list(OBJECTS)}


def room_questions(room: Room) -> list[Question]:
    rng = np.random.default_rng([*room.key, 1])
    about_camera = camera_answers(room.world_from_camera, MIN_SHIFT)
    return [*(camera_question(kind, answer) for kind, answer in about_camera.items()), *_about_objects(room, rng)]


def conversation(room: Room, rng: np.random.Generator) -> list[dict[str, Any]]:
    """A manifest row's `messages`: the camera's two directions and one other question, bare or as a benchmark asks."""
    questions = room_questions(room)
    directions = [question for question in questions if question.question_type.endswith("_direction")]
    others = [question for question in questions if question not in directions]
    asked = [*directions, others[rng.integers(len(others))]]
    messages: list[dict[str, Any]] = []
    for position in rng.permutation(len(asked)):
        one = asked[position]
        text, answer = (one.benchmark_prompt, one.ground_truth) if rng.random() < 0.5 else (one.question, one.answer)
        messages += [{"role": "user", "content": [text] if messages else [None, text]}]
        messages += [{"role": "assistant", "content": [answer]}]
    return messages


def _ask(kind: str, answer: str, *names: str, choices: tuple[str, ...] | None = None) -> Question:
    wording, fixed = KINDS[kind]
    return Question(kind, wording.format(*names), fixed if choices is None else choices, answer)


def _about_objects(room: Room, rng: np.random.Generator) -> Iterator[Question]:
    if not room.objects:
        return
    views = [room.cast(index, VIEW)[1] for index in range(0, len(room), round(room.fps * STEP))]
    shares = np.array([np.bincount(view.ravel(), minlength=len(room.boxes)) / view.size for view in views])
    sizes = np.array([shares[:, placed.boxes].sum(1) for placed in room.objects])  # (objects, frames)
    is_clear, is_glimpsed = sizes > 0.008, sizes > 0
    names = np.array([placed.name for placed in room.objects])

    counted = names == names[0]
    if is_clear[counted].any(1).all():
        yield _ask("object_counting", str(counted.sum()), names[0])

    unique = [i for i, name in enumerate(names) if (names == name).sum() == 1 and is_clear[i].any()]
    if len(unique) < 3:
        return
    chosen = rng.permutation(unique)[:3]
    yield from _about_layout(*(room.objects[i] for i in chosen))
    first_glimpse, first_clear = (seen[chosen].argmax(1) for seen in (is_glimpsed, is_clear))
    order = np.argsort(first_clear)
    if (first_clear[order][:-1] < first_glimpse[order][1:]).all():
        answer = ", ".join(names[chosen][order])
        wrong = [text for other in permutations(names[chosen]) if (text := ", ".join(other)) != answer]
        choices = tuple(rng.permutation([answer, *rng.permutation(wrong)[:3]]).tolist())
        yield _ask("obj_appearance_order", answer, *names[chosen], choices=choices)


def _about_layout(here: Placed, first: Placed, second: Placed) -> Iterator[Question]:
    names = here.name, first.name, second.name
    (ax, az), (bx, bz) = first.position_xz - here.position_xz, second.position_xz - here.position_xz
    to_first, to_second = np.hypot(ax, az), np.hypot(bx, bz)
    if abs(to_first - to_second) > 0.4:
        yield _ask("object_rel_distance", names[1 + int(to_second < to_first)], *names, choices=names[1:])
    if abs(sine := (az * bx - ax * bz) / to_first / to_second) > 0.3:
        yield _ask("object_rel_direction_easy", SIDES[int(sine > 0)], *names)
