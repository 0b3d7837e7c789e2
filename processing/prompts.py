"""From a conversation to token ids, in such a way that what people wrote can only ever be text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from ..modeling_cambrian_p.tokens import IGNORED_LABEL, Piece, Slots, Text, TokenType, VideoOutline

ROLES = ("system", "user", "assistant")


@dataclass(frozen=True)
class Prompt:
    input_ids: np.ndarray
    token_types: np.ndarray
    labels: np.ndarray
    media: tuple[Any, ...] = ()  # the clips and stills whose pixels it needs
    videos: tuple[VideoOutline, ...] = ()

    def __len__(self) -> int:
        return len(self.input_ids)

    @property
    def media_end(self) -> int:
        """How many tokens there are up to and including the last visual or camera token."""
        return int(np.flatnonzero(self.token_types).max(initial=-1)) + 1

    def starts_as(self, other: "Prompt") -> bool:
        """Whether both have the very same clips and stills, and the same tokens up to the end of those."""
        has_same_media = list(map(id, self.media)) == list(map(id, other.media))
        return has_same_media and np.array_equal(self.input_ids[: self.media_end], other.input_ids[: other.media_end])

    def cut(self, length: int) -> "Prompt":
        return Prompt(self.input_ids[:length], self.token_types[:length], self.labels[:length], self.media)


def content_items(message: dict[str, Any]) -> list[dict[str, Any]]:
    content = message.get("content")
    if message.get("role") not in ROLES or not isinstance(content, str | list):
        raise ValueError(f"A message needs a role ({', '.join(ROLES)}) and content; got {str(message)[:80]}.")
    items = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for item in items:
        kind = item.get("type") if isinstance(item, dict) else None
        if kind not in ("text", "image", "video") or (kind == "text" and not isinstance(item.get("text"), str)):
            raise ValueError(f"A message's content must be text, image or video items; got {str(item)[:80]}.")
    return items


def render(conversation: Sequence[dict[str, Any]], template: Callable[[list[dict[str, Any]]], str]) -> list[Piece]:
    """Run the chat template with placeholders for the texts, so that its own output stays apart from theirs."""
    texts: list[Text] = []
    itemised, joined = [], []
    for message in conversation:
        items = []
        for item in content_items(message):
            if item["type"] == "text":
                items.append({"type": "text", "text": f"\ue000{len(texts)}\ue000"})
                texts.append(Text(item["text"], message["role"] == "assistant" and message.get("loss", True)))
            else:
                items.append({"type": item["type"]})
        itemised.append({"role": message["role"], "content": items})
        is_plain = all(item["type"] == "text" for item in items)
        joined.append({"role": message["role"], "content": "".join(i["text"] for i in items) if is_plain else items})
    for messages in (joined, itemised):  # some templates read a turn only as a string, and others only as items
        parts = template(messages).split("\ue000")
        if len(set(parts[1::2])) == len(texts):
            return [texts[int(part)] if position % 2 else part for position, part in enumerate(parts)]
    raise ValueError("The model's chat template leaves out some of these messages; join or remove system messages.")


def in_template_order(items: list[dict[str, Any]], pieces: list[Piece], markers: Sequence[str]) -> list[dict[str, Any]]:
    """Some templates write a turn's images before its videos, whatever order they came in."""
    pattern = "|".join(map(re.escape, markers))
    found = [marker for piece in pieces if isinstance(piece, str) for marker in re.findall(pattern, piece)]
    waiting = {marker: [item for item in items if markers[item["type"] == "video"] == marker] for marker in markers}
    if any(found.count(marker) != len(own) for marker, own in waiting.items()):
        return items
    return [waiting[marker].pop(0) for marker in found]


def insert_media(pieces: list[Piece], markers: Sequence[str], expansions: Sequence[list[Piece]]) -> list[Piece]:
    """Replace the template's media markers, in order."""
    pattern = re.compile("|".join(map(re.escape, markers)))
    parts = [pattern.split(piece) if isinstance(piece, str) else [piece] for piece in pieces]
    if (found := sum(len(part) - 1 for part in parts)) != len(expansions):
        raise ValueError(
            f"The prompt has {found} places for media but {len(expansions)} were given. If a question contains "
            f"{markers[0]}, use apply_chat_template(..., tokenize=True), which keeps it as text."
        )
    remaining = iter(expansions)
    return [new for part in parts for i, piece in enumerate(part) for new in (*(next(remaining) if i else ()), piece)]


class PieceTokenizer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, placeholder: str) -> None:
        self.tokenizer = tokenizer
        self.special = {token.content: i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        self.pattern = re.compile("(" + "|".join(map(re.escape, sorted(self.special, key=len, reverse=True))) + ")")
        self.placeholder_id = tokenizer.convert_tokens_to_ids(placeholder)
        if self.placeholder_id is None or tokenizer.convert_ids_to_tokens(self.placeholder_id) != placeholder:
            raise ValueError(f"{tokenizer.name_or_path}: the tokenizer lacks {placeholder}; use the model's own.")

    def __call__(self, pieces: list[Piece]) -> Prompt:
        """Labels cover the answers and the token that ends each. Adjoining texts are tokenised as one."""
        atoms: list[Text | Slots | int] = []
        for piece in pieces:
            if isinstance(piece, str):
                parts = enumerate(self.pattern.split(piece))
                atoms += [self.special[part] if i % 2 else Text(part) for i, part in parts if part]
            else:
                atoms.append(piece)
        groups: list[Any] = [list(group) for _, group in groupby(atoms, key=type)]
        texts = list({"".join(atom.text for atom in group) for group in groups if isinstance(group[0], Text)} | {""})
        encoded = self.tokenizer(
            texts, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True, verbose=False
        )
        tokens = dict(zip(texts, zip(encoded["input_ids"], encoded["offset_mapping"], strict=True), strict=True))

        ids: list[int] = []
        types: list[int] = []
        labelled: list[int] = []
        in_answer = False
        for group in groups:
            if isinstance(group[0], Text):
                joined = "".join(atom.text for atom in group)
                text_ids, offsets = tokens[joined]
                start = 0
                for atom in group:
                    end = start + len(atom.text)
                    if atom.is_answer:
                        # A space that the template puts before an answer is the model's to generate too.
                        start -= joined[:start].endswith(" ")
                        overlaps = [first < end and last > start for first, last in offsets]
                        labelled += (len(ids) + np.flatnonzero(overlaps)).tolist()
                        in_answer = True
                    start = end
                ids += text_ids
            elif isinstance(group[0], Slots):
                for slots in group:
                    ids += [self.placeholder_id] * slots.length
                    types += [slots.type] * slots.length
            else:
                labelled += [len(ids)] if in_answer else []
                ids += group
                in_answer = False
            types += [TokenType.TEXT] * (len(ids) - len(types))
        input_ids = np.array(ids, np.int64)
        labels = np.full_like(input_ids, IGNORED_LABEL)
        labels[labelled] = input_ids[labelled]
        return Prompt(input_ids, np.array(types, np.int64), labels)
