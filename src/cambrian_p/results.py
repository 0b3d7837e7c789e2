"""What `ask` returns."""

from .processing.trajectory import Trajectory


class Answers(list[str]):
    """One answer for each question, with the frames that they draw on and, if asked for, the camera's path."""

    def __init__(self, answers: list[str], frame_indices: list[int], trajectory: Trajectory | None = None) -> None:
        super().__init__(answers)
        self.frame_indices, self.trajectory = frame_indices, trajectory

    @property
    def answers(self) -> list[str]:
        return list(self)
