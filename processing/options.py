"""The options of a processor's call and of one item in a conversation. None is ever ignored."""

from typing import Any

from .files.spelling import check_names

_COUNTS = ("num_frames", "fps", "indices")  # the ways to say which frames
CLIP_OPTIONS = (
    *_COUNTS,
    *("max_frames", "start", "end", "frame_rate", "fit", "camera_tokens", "jitter", "seed", "repeat_frames"),
)
_QWEN_NAMES = {"nframes": "num_frames", "video_start": "start", "video_end": "end"}  # those of qwen-vl-utils


def split_options(kwargs: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """A call's options for its videos, and the side to pad on."""
    check_names(kwargs, (*CLIP_OPTIONS, *_QWEN_NAMES, "padding", "padding_side", "return_tensors"))
    if kwargs.get("return_tensors") not in (None, "pt"):
        raise ValueError("Only return_tensors='pt' is supported.")
    if kwargs.get("padding") not in (None, True, False, "longest", "do_not_pad"):
        raise ValueError(f"padding={kwargs['padding']!r} is not supported; a batch is padded to its longest row.")
    return _clip_options(kwargs), kwargs.get("padding_side", "left")


def clip_options_of(item: dict[str, Any], of_the_call: dict[str, Any]) -> dict[str, Any]:
    """A video item's own options win over the call's. An image has none."""
    # `datasets` gives every item all keys, with None where they do not apply.
    given = [key for key, value in item.items() if value is not None]
    options = (*CLIP_OPTIONS, *_QWEN_NAMES) if item["type"] == "video" else ()
    check_names(given, ("type", item["type"], "path", "url", *options), f"{item['type']} key")
    own = _clip_options(item)
    replaced = _COUNTS if own.keys() & _COUNTS else ()
    return {key: value for key, value in of_the_call.items() if key not in replaced} | own


def _clip_options(given: dict[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, value in given.items():
        name = _QWEN_NAMES.get(key, key)
        if name in CLIP_OPTIONS and value is not None:
            if name in options:
                raise ValueError(f"{name} is given under two names; keep one.")
            options[name] = value
    return options
