"""The videos in a folder."""

from collections.abc import Iterator
from pathlib import Path

from ..files.suffixes import VIDEO_SUFFIXES
from .frame_folders import list_images, natural_key

MIN_FRAMES = 8  # a folder with fewer pictures is not taken for a video


def find_videos(folder: Path, skip: Path) -> Iterator[Path]:
    """Video files and folders of frames, at any depth, in natural order. `skip` is the caller's output."""
    return _videos_below(folder, {skip.resolve()})


def _videos_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    entries = sorted(sorted(path for path in folder.iterdir() if path.name[0] != "."), key=natural_key)
    videos = [path for path in entries if path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()]
    yield from videos
    stems = {video.stem for video in videos}  # a picture with a video's name is its thumbnail
    if sum(image.stem not in stems for image in list_images(folder)) >= MIN_FRAMES:
        yield folder
    for path in entries:
        if path.is_dir() and path.resolve() not in seen:
            yield from _videos_below(path, seen)
