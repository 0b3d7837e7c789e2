"""The one form of a row, which every record is converted to once, as it is read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .dialects import with_our_keys
from .media import MediaFiles, listed_videos
from .row_keys import OPTIONS, checked_option, unused_keys
from .storage import as_object
from .turns import Place, read_turns

FORMAT_VERSION = 1

Row = dict[str, Any]


def filled_fields(record: object) -> dict[str, Any]:
    """With keys in lower case, and without empty cells. pandas writes those as NaN, which is unequal to itself."""
    items = as_object(record).items()
    return {key.lower(): value for key, value in items if value not in (None, "", []) and value == value}


def parse_row(record: object, root: str, unused: set[str] | None = None, store: Path | None = None) -> Row:
    """`root` and `store` are as for `MediaFiles`. The keys of metadata, which has no effect, are added to `unused`.

    A row has some of the `OPTIONS`, and some of these:

    - `video`: a full path, with `frame_files` if it is a list of pictures; `more_videos`: the same for any others.
    - `images`: full paths.
    - `messages`: contents are lists of text, with None for media; `media_kinds` if an image comes before a video.
    - `poses`: a full path, or the numbers themselves.
    """
    record, files = with_our_keys(filled_fields(record)), MediaFiles(root, store)
    unused = set() if unused is None else unused
    unused.update(unused_keys(tuple(record)))
    if not isinstance(version := record.get("format_version", 1), (int, float)) or version > FORMAT_VERSION:
        raise ValueError(f"manifest format version {version} is newer than this release; upgrade cambrian-p")
    row: Row = {key: checked_option(key, record[key]) for key in OPTIONS.keys() & record.keys()}
    if isinstance(row.get("intrinsics"), str):
        row["intrinsics"] = files.path(row["intrinsics"], "intrinsics")

    videos, images = record.get("videos", record.get("video")), record.get("images", record.get("image", []))
    media = {
        "video": listed_videos(videos) if videos else [],
        "image": images if isinstance(images, list) else [images],
    }
    if turns := record.get("messages") or record.get("conversations"):
        row["messages"], places = read_turns(turns, media, "messages" not in record, unused)
    else:
        places = [Place(kind, source) for kind, sources in media.items() for source in sources]
    _add_media(row, places, files)
    row["source"] = str(record.get("source") or record.get("source_dataset") or _first_folder(places))

    if "poses" in record:
        poses = record["poses"]
        row["poses"] = poses if isinstance(poses, list) and "video" in row else files.path(poses, "poses")
        row.setdefault("video", row["poses"])
    elif "video" in row and "frame_files" not in row and ("messages" not in row or record.get("loading_type") == "rec"):
        row["poses"] = row["video"]  # a data set's folder holds both
    if "poses" not in row and "messages" not in row:
        raise ValueError("the row has neither messages nor poses, so there is nothing to learn from it")
    if "poses" in row and "more_videos" in row:
        raise ValueError(f"the row has {len(videos_of(row))} videos, and poses belong to one; give one to a row")
    return row


def _add_media(row: Row, places: list[Place], files: MediaFiles) -> None:
    videos, images = [], []
    for place in places:
        if place.kind == "video":
            videos.append(files.video(place.source) | place.bounds)
        else:
            images.append(files.path(place.source, "image"))
    if images:
        row["images"] = images
    if videos:
        if twice := videos[0].keys() & row.keys():
            raise ValueError(f"{min(twice)!r} is given both for the row and in a message; keep one")
        row |= videos[0]
    if len(videos) > 1:
        row["more_videos"] = videos[1:]
    if videos and images and any(place.kind == "image" for place in places[: len(videos)]):
        row["media_kinds"] = [place.kind for place in places]


def _first_folder(places: list[Place]) -> str:
    """Of the first video's path, or else the first image's, as the row writes it."""
    source = min(places, key=lambda place: place.kind != "video").source if places else None
    source = source[0] if isinstance(source, list) else source
    return source.replace("\\", "/").partition("/")[0] if isinstance(source, str) and source[:5] != "data:" else ""


def videos_of(row: Row) -> list[Row]:
    """Each of a row's videos, as a row with that video's path and bounds."""
    return [row, *row.get("more_videos", ())] if "video" in row else []


def opens_with_its_only_video(row: Row) -> bool:
    """Rows of which this holds can share their video's tokens with other rows."""
    if "video" not in row or "more_videos" in row or "images" in row or "messages" not in row:
        return False
    return next(turn for turn in row["messages"] if turn["role"] != "system")["content"][0] is None


def conversation_of(row: Row, videos: Sequence[object]) -> list[dict[str, Any]]:
    """A parsed row's messages as the processor takes them, with `videos` for the row's own."""
    media = {"video": iter(videos), "image": iter(row.get("images", ()))}
    kinds = iter(row.get("media_kinds") or ["video"] * len(videos) + ["image"] * len(row.get("images", ())))

    def item(text: str | None) -> dict[str, Any]:
        if text is not None:
            return {"type": "text", "text": text}
        kind = next(kinds)
        return {"type": kind, kind: next(media[kind])}

    return [turn | {"content": list(map(item, turn["content"]))} for turn in row["messages"]]


def describe_unused(keys: set[str]) -> list[str]:
    """One line, or none."""
    return [f"These columns are not used: {', '.join(sorted(keys))}"] if keys else []
