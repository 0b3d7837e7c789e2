"""Scoring answers to a user's own questions. The truth's form decides how, however it was typed."""

import math
import re

from .scoring import relative_accuracy

_NUMBER = re.compile(
    r"([-+]?(?:\d{1,3}(?:,\d{3})+|\d+)?\.?\d*(?:e[-+]?\d+)?)(?<=\d)(?![\d:/-]|[.,]\d)\s*(.*)", re.DOTALL
)
# A letter in brackets, or one that ends the text or is followed by a mark: not the article of "A lamp".
_CHOICE = re.compile(r"[(\[]([a-z])[)\]]|([a-z])(?:[.):,](?:\s|$)|$|\n)")


def score_answer(truth: str, prediction: str) -> tuple[float, bool]:
    """The score from 0 to 1, and whether the prediction was unparsable.

    A number, with or without a unit, scores by relative accuracy; a letter, with or without its option's text, as a
    choice; and other text if it is the same but for letter case, spacing and closing punctuation.
    """
    texts = (text.casefold().replace("\N{MINUS SIGN}", "-") for text in (truth, prediction))
    truth, prediction = (text.strip(" \t\r\n*") for text in texts)
    if _plain(truth) == _plain(prediction):
        return 1.0, False
    if (true_number := _number(truth)) and len(true_number[1].split()) <= 1:
        if (number := _number(prediction)) is None:
            return 0.0, True
        units = true_number[1], number[1]
        is_comparable = not all(units) or units[0] == units[1].split()[0].rstrip(".,")
        return is_comparable * relative_accuracy(number[0], true_number[0]), False
    if choice := _CHOICE.match(truth):
        if (option := _plain(truth[choice.end() :])) and option == _plain(prediction):
            return 1.0, False
        # The official scorers take a first word of one letter for the choice.
        chosen = _CHOICE.match(prediction) or _CHOICE.match(prediction.partition(" ")[0])
        return float(chosen is not None and _letter(chosen) == _letter(choice)), chosen is None
    return 0.0, not prediction


def _plain(text: str) -> str:
    return " ".join(text.split()).rstrip(".!? ")


def _letter(choice: re.Match[str]) -> str:
    return choice[1] or choice[2]


def _number(text: str) -> tuple[float, str] | None:
    """The number that a text starts with, and the words after it."""
    if (found := _NUMBER.fullmatch(text)) is None:
        return None
    number = float(found[1].replace(",", ""))
    return (number, _plain(found[2])) if math.isfinite(number) else None
