"""What a question gives: its answer, whole or in pieces as it is written."""

from collections.abc import Callable

from transformers import PreTrainedTokenizerBase

from ..processing.geometry.trajectory import Trajectory

OnText = Callable[[int, str], object]  # gets a question's position among those asked, and the next piece of its answer


class Answer(str):
    """`is_cut_off` if it reached the limit of new tokens before the model had ended it."""

    is_cut_off = False


class Answers(list[Answer]):
    """One answer for each question, with the frames that they draw on and, if asked for, the camera's path."""

    def __init__(self, answers: list[Answer], frame_indices: list[int], trajectory: Trajectory | None = None) -> None:
        super().__init__(answers)
        self.frame_indices, self.trajectory = frame_indices, trajectory

    @property
    def answers(self) -> list[Answer]:
        return list(self)


class AnswerWriter:
    """Collects one answer's tokens. `on_piece` gets its text as it grows, in pieces that add up to the answer."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, on_piece: Callable[[str], object] | None = None) -> None:
        self.tokenizer, self.on_piece = tokenizer, on_piece
        self.tokens: list[int] = []
        self._given = 0  # characters

    def add(self, token: int) -> None:
        self.tokens.append(token)
        if self.on_piece:  # a character may take several tokens, and is held back until it is whole
            self._give(self._text().rstrip("\N{REPLACEMENT CHARACTER}").rstrip())

    def finish(self, max_new_tokens: int) -> Answer:
        answer = Answer(self._text())
        answer.is_cut_off = len(self.tokens) >= max_new_tokens
        self._give(answer)
        return answer

    def _text(self) -> str:
        return str(self.tokenizer.decode(self.tokens, skip_special_tokens=True)).strip()

    def _give(self, text: str) -> None:
        if self.on_piece and len(text) > self._given:
            self.on_piece(text[self._given :])
            self._given = len(text)
