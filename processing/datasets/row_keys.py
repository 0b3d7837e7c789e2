"""The keys of a manifest's row, and telling a misspelt one from a column of metadata."""

import re
from collections.abc import Collection
from functools import lru_cache

from ..files.spelling import nearest_name

OPTIONS: dict[str, tuple[type, ...]] = {
    "is_metric": (bool,),
    "pose_convention": (str,),
    "intrinsics": (list, str),
    **dict.fromkeys(("start_frame", "end_frame", "current_observation_frame"), (int,)),
    **dict.fromkeys(("start", "end", "frame_rate"), (int, float)),
}
CONTENT = ("video", "videos", "image", "images", "poses", "messages", "conversations")
KNOWN = (*CONTENT, *OPTIONS, "source", "source_dataset", "format_version", "loading_type")
SCORING = ("question_type", "ground_truth", "mc_answer", "distance", "room_size")  # which `eval qa` reads

# Keys that mean one of ours, though they are not spelt much like it. Underscores are left out.
_SYNONYMS = {
    "messages": r"prompts?|completion|questions?|answers?|query|response|instruction|output|history|chat|dialog(ue)?",
    "start": r"(video|clip|time|t)?(start|begin)(time|ts|s|secs?|seconds|ms|timestamp)?",
    "end": r"(video|clip|time|t)?(end|stop)(time|ts|s|secs?|seconds|ms|timestamp)?",
    "start_frame": r"(first|start|begin)(frame)?(idx|index)?|framestart",
    "end_frame": r"(last|end|stop)(frame)?(idx|index)?|frameend",
    "poses": r"(camera)?(poses?|traj|trajectory|extrinsics?)(path|file)?",
    "intrinsics": r"k|calib(ration)?|camera(matrix|intrinsics?)|intrinsics?(path|file|matrix)",
    "is_metric": r"metric",
    "pose_convention": r"convention",
    "video": r"video(path|file|url)s?",
    "image": r"(image|img)(path|file|url)s?|imgs?",
}
# A row that has any key of a group needs no other. One that looks like it is then metadata.
_GROUPS = (
    {"video", "videos", "image", "images"},
    {"messages", "conversations"},
    {"start", "start_frame"},
    {"end", "end_frame"},
)


def unused_keys(keys: Collection[str]) -> list[str]:
    """The keys that are plainly metadata. One that was probably meant to have an effect is an error."""
    for pair in (("video", "videos"), ("image", "images"), ("messages", "conversations")):
        if all(key in keys for key in pair):
            raise ValueError(f"the row has both {pair[0]!r} and {pair[1]!r}; keep one")
    unused = [key for key in keys if key not in KNOWN and key not in SCORING]
    for key in unused:
        if key == "system":
            raise ValueError("unknown key 'system'; write it as the first of the 'messages', with the role system")
        meant = _meaning(key)
        if meant and not next((group for group in _GROUPS if meant in group), {meant}).intersection(keys):
            raise ValueError(f"unknown key {key!r}; write {meant!r} (see docs/data.md)")
    return unused


@lru_cache(maxsize=1024)
def _meaning(key: str) -> str | None:
    plain = re.sub(r"[\W_]", "", key)
    if synonym := next((ours for ours, pattern in _SYNONYMS.items() if re.fullmatch(pattern, plain)), None):
        return synonym
    return None if plain.endswith("id") else nearest_name(key, (*CONTENT, *OPTIONS), cutoff=0.8)
