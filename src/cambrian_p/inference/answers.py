"""What a question gives: its answer, whole or in pieces as it is written."""

from collections.abc import Callable, Sequence

from transformers import PreTrainedTokenizerBase

from ..processing.geometry.trajectory import Trajectory

OnText = Callable[[int, str], object]  # gets a question's position among those asked, and the next piece of its answer


class Answer(str):
    """`is_cut_off` if it reached the limit of new tokens before the model had ended it."""

    is_cut_off = False
    num_tokens = 0


class Answers(list[Answer]):
    """One answer for each question, with the frames that they draw on and, if asked for, the camera's path."""

    def __init__(self, answers: list[Answer], frame_indices: list[int], trajectory: Trajectory | None = None) -> None:
        super().__init__(answers)
        self.frame_indices, self.trajectory = frame_indices, trajectory

    @property
    def answers(self) -> list[Answer]:
        return list(self)


class AnswerWriter:
    """Collects one answer's tokens, up to the first of the `stop` texts.

    `on_piece` gets its text as it grows, in pieces that add up to the answer.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        on_piece: Callable[[str], object] | None = None,
        stop: Sequence[str] = (),
    ) -> None:
        self.tokenizer, self.on_piece, self.stop = tokenizer, on_piece, stop
        self.tokens: list[int] = []
        self.has_stopped, self._given = False, 0  # characters

    def add(self, token: int) -> None:
        self.tokens.append(token)
        if self.on_piece or self.stop:
            text = self._text().rstrip("\N{REPLACEMENT CHARACTER}")  # a character may take several tokens
            begun = [length for one in self.stop for length in range(1, len(one)) if text.endswith(one[:length])]
            self._give(text[: len(text) - max(begun, default=0)].rstrip())

    def finish(self, max_new_tokens: int) -> Answer:
        answer = Answer(self._text().rstrip())
        answer.num_tokens = len(self.tokens)
        answer.is_cut_off = len(self.tokens) >= max_new_tokens and not self.has_stopped
        self._give(answer)
        return answer

    def _text(self) -> str:
        text = str(self.tokenizer.decode(self.tokens, skip_special_tokens=True)).lstrip()
        ends = [text.index(one) for one in self.stop if one in text]
        self.has_stopped = bool(ends)
        return text[: min(ends, default=len(text))]

    def _give(self, text: str) -> None:
        if self.on_piece and len(text) > self._given:
            self.on_piece(text[self._given :])
            self._given = len(text)
