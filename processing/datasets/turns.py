"""A row's conversation: its turns, and the place in them of each video and image."""

import re
from dataclasses import dataclass, field
from typing import Any

KINDS = ("video", "image")
_ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
_TAG = re.compile(r"(<(?:video|image)>\s?)")
_ITEM_KINDS = {"video": "video", "video_url": "video", "image": "image", "image_url": "image"}
_SOURCE_KEYS = (*_ITEM_KINDS, "path", "url")
_BOUND_KEYS = {"video_start": "start", "video_end": "end", "start": "start", "end": "end"}


@dataclass(slots=True)
class Place:
    """Where a video or an image stands. `source` is its file as the row gives it, and `bounds` its start and end."""

    kind: str
    source: object = None
    bounds: dict[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class Turn:
    role: str
    content: list[str | Place]
    is_learnt: bool = True


def read_turns(
    given: object, media: dict[str, list[object]], is_llava: bool, unused: set[str]
) -> tuple[list[dict[str, Any]], list[Place]]:
    """The messages, whose contents are lists of text with None for media, and those media in order.

    Args:
        media: The videos and images of the row's own keys.
        is_llava: LLaVA's `conversations` write `<image>` for a video too, and put a lone one before its turn's text.
        unused: Gets the names of options that have no effect.
    """
    if not isinstance(given, list):
        raise ValueError("messages must be a list of turns, each with a role and its content")
    turns = [_read_turn(turn, unused) for turn in given]
    roles = [turn.role for turn in turns]
    if "user" not in roles or "assistant" not in roles:
        raise ValueError("messages need a user turn and an assistant turn")
    if roles.count("system") > 1 and roles[1] == "system":
        raise ValueError("the row has two system prompts; keep one")

    items = _places_in(turns)
    own_sources = [item.source for item in items]
    sources = {kind: [source for source in media[kind] if source not in own_sources] for kind in KINDS}
    if waiting := _without_a_place(items, sources):
        (_replace_llava_tags if is_llava else _replace_tags)(turns, waiting)
        turns[roles.index("user")].content[:0] = waiting  # those without a tag
    places = _places_in(turns)
    for place in places:  # only now, so that the media keep their order even if some have no tag
        if place.source is None:
            place.source = sources[place.kind].pop(0)
    return [_message(turn) for turn in turns], places


def _read_turn(turn: object, unused: set[str]) -> Turn:
    turn = turn if isinstance(turn, dict) else {}
    role = _ROLES.get(str(turn.get("role") or turn.get("from")).lower())
    content, is_learnt = turn.get("content", turn.get("value")), turn.get("loss") is not False
    if role and isinstance(content, (str, int, float)):
        return Turn(role, [str(content)], is_learnt)
    if role and isinstance(content, list):
        return Turn(role, [_read_item(item, unused) for item in content], is_learnt)
    raise ValueError("each message needs a role (system, user or assistant) and its content")


def _read_item(item: object, unused: set[str]) -> str | Place:
    item = item if isinstance(item, dict) else {}
    if item.get("type") in ("text", None) and isinstance(item.get("text"), str):
        return item["text"]
    # Arrow gives each item the keys of all the others, as None.
    item = {key: value for key, value in item.items() if value is not None}
    source_key = next(filter(item.__contains__, _SOURCE_KEYS), "")
    if (kind := str(item.pop("type", source_key))) not in _ITEM_KINDS:
        raise ValueError("content must be text, or a list of items whose type is text, video or image")
    place = Place(_ITEM_KINDS[kind], item.pop(source_key, None))
    for key, value in item.items():
        if key in _BOUND_KEYS and place.kind == "video":
            if not isinstance(value, (int, float)):
                raise ValueError(f"{key} cannot be {value!r}; give seconds")
            place.bounds[_BOUND_KEYS[key]] = value
        elif key not in ("text", "index"):
            unused.add(f"content.{key}")
    return place


def _places_in(turns: list[Turn]) -> list[Place]:
    return [item for turn in turns for item in turn.content if isinstance(item, Place)]


def _without_a_place(items: list[Place], sources: dict[str, list[object]]) -> list[Place]:
    """A new place for each of the row's media that no content item stands for."""
    kinds = [kind for kind in KINDS for _ in sources[kind]]
    for item in items:
        if item.source is None:
            if len(items) == len(kinds) == 1:  # some data sets call a video's item an image
                item.kind = kinds[0]
            if item.kind not in kinds:
                raise ValueError(f"the messages have a place for media, but the row has no {item.kind} for it; add it")
            kinds.remove(item.kind)
    return [Place(kind) for kind in kinds]


def _replace_tags(turns: list[Turn], waiting: list[Place], any_kind: bool = False) -> None:
    """A tag takes the next waiting video or image of its kind. With none left, it stays text."""
    for turn in turns:
        if turn.role != "user":
            continue
        content: list[str | Place] = []
        for item in turn.content:
            if isinstance(item, Place) or "<" not in item:
                content.append(item)
                continue
            text = ""
            for position, part in enumerate(_TAG.split(item)):
                fitting = [one for one in waiting if any_kind or one.kind in part] if position % 2 else []
                if fitting:
                    waiting.remove(fitting[0])
                    content += [text, fitting[0]]
                text = "" if fitting else text + part
            content.append(text)
        turn.content = content


def _replace_llava_tags(turns: list[Turn], waiting: list[Place]) -> None:
    """Several media stand at their tags if each has one. Otherwise all open the first turn that has a tag."""
    tags = [[tag[1:6] for tag in _TAG.findall(_text_of(turn))] if turn.role == "user" else [] for turn in turns]
    kinds = sorted(kind for own in tags for kind in own)
    if len(kinds) == len(waiting) > 1:
        return _replace_tags(turns, waiting, any_kind=kinds != sorted(place.kind for place in waiting))
    for turn in (turn for turn, own in zip(turns, tags, strict=True) if own):
        places = [item for item in turn.content if isinstance(item, Place)]
        turn.content = [*places, *waiting, _TAG.sub("", _text_of(turn)).strip()]
        waiting.clear()


def _text_of(turn: Turn) -> str:
    return "".join(item for item in turn.content if isinstance(item, str))


def _message(turn: Turn) -> dict[str, Any]:
    content = [item if isinstance(item, str) else None for item in turn.content if item != ""]
    message = {"role": turn.role, "content": content or [""]}
    return message if turn.is_learnt or turn.role != "assistant" else message | {"loss": False}
