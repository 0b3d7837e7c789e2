"""Training on generated rooms, whose rows name only a seed. `nano` is trained this way."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...processing.datasets.manifest import Row
from ...processing.datasets.record import PosedClip
from ...processing.datasets.rooms.questions import conversation
from ...processing.datasets.rooms.room import Room
from ...processing.processing_cambrian_p import CambrianPProcessor


@dataclass(frozen=True)
class RoomSettings:
    count: int
    split: str = "train"
    size_hw: list = field(default_factory=lambda: [240, 320])
    seconds: float = 1.4
    fps: int = 30


def room_records(rooms: RoomSettings) -> Iterable[tuple[str, Any]]:
    shared = {key: value for key, value in vars(rooms).items() if key != "count"}
    for seed in range(rooms.count):
        name, room = f"{rooms.split} room {seed}", shared | {"seed": seed}
        yield name, {"room": room, "video": name, "poses": name, "messages": [], "source": "rooms"}


def with_room_question(row: Row, posed: PosedClip | None, rng: np.random.Generator) -> Row:
    """A generated room gets a new question each time that it is drawn. Any other row stays as it is."""
    return row | {"messages": conversation(posed.frames, rng)} if posed and isinstance(posed.frames, Room) else row


def keep_known_questions_for_rooms(processor: CambrianPProcessor, rooms: list[dict | None]) -> None:
    """A model that knows only the rooms' questions loses that limit if any data set is not of `rooms`."""
    if not rooms or not all(rooms):
        processor.known_questions = None
