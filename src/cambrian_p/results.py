"""What `ask` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

from .processing.trajectory import Trajectory


@dataclass(frozen=True)
class Answers(Sequence[str]):
    """One answer for each question. It can be used as a list of them."""

    answers: list[str]
    frame_indices: list[int]  # the frames that they draw on
    trajectory: Trajectory | None = None

    def __len__(self) -> int:
        return len(self.answers)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        return self.answers[index]

    def __str__(self) -> str:
        return "\n".join(self.answers)
