"""A model that was trained on a few wordings has nothing true to say to any other, so those are refused."""

import re
from collections.abc import Iterator

from ..modeling_cambrian_p.tokens import Piece, Text

GENERAL_MODELS = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct or nyu-visionx/Cambrian-P-7B"


def with_known_wording(pieces: list[Piece], known: dict[str, list[str]]) -> Iterator[Piece]:
    """A prompt's pieces, with every question worded as in training. `known` has its `templates` and `names`."""
    for piece in pieces:
        if isinstance(piece, Text) and piece.text and not piece.is_answer:
            piece = Text(canonical_question(piece.text, **known))
        yield piece


def canonical_question(question: str, templates: list[str], names: list[str]) -> str:
    """`question` as the model knows it, whatever its letter case, spacing and punctuation. A {} stands for a name."""
    by_words = {_words(name): name for name in names}
    slot = f"({'|'.join(by_words)})"
    for template in templates:
        pattern = " ".join(filter(None, f" {slot} ".join(map(_words, template.split("{}"))).split(" ")))
        # "crates" for "crate(s)"
        if match := re.fullmatch(pattern.replace(f"{slot} s ", f"{slot} ?s? "), _words(question)):
            return template.format(*(by_words[name] for name in match.groups()))
    examples = " ".join(template.replace("{}", "<object>") for template in templates if "\n" not in template)
    raise ValueError(
        f"This model cannot answer {question[:80]!r}; for other questions use {GENERAL_MODELS}. It knows only these, "
        f"about its generated rooms: {examples} The objects are: {', '.join(names)}."
    )


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))
