"""Refusing a key or an option that would be ignored, with the name that was probably meant."""

import difflib
from collections.abc import Collection, Iterable

MAX_LISTED = 25


def nearest_name(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """`cutoff` is the least likeness, from 0 to 1."""
    return next(iter(difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=cutoff)), None)


def check_names(given: Iterable[str], known: Collection[str], what: str = "option") -> None:
    for name in given:
        if name not in known:
            nearest = nearest_name(name, known)
            choices = f"the {what}s are {', '.join(known)}." if len(known) <= MAX_LISTED else "remove it."
            fix = f"did you mean {nearest}?" if nearest else choices
            raise ValueError(f"Unknown {what} {name}; {fix}")
