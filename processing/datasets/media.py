"""The ways that a row gives a video or an image, each turned into files on this machine."""

import base64
import binascii
import hashlib
import mimetypes
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from huggingface_hub import constants, hf_hub_download

from ..files.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from ..files.text import replacing


@dataclass(slots=True)
class MediaFiles:
    """Relative paths start at `root`. Media that lie in the row itself are written to `store`, or to the cache."""

    root: str
    store: Path | None = None

    def path(self, given: object, kind: str) -> str:
        """`given` is a path, a `file:` or `data:` URL, bytes, or a dictionary with `bytes`, `path` or `url`."""
        if isinstance(given, str) and ":" not in given:  # nearly always
            return _joined(self.root, given)
        if isinstance(given, dict):
            name = given.get("path") or given.get("url")
            if isinstance(given.get("bytes"), bytes):
                return self._stored(given["bytes"], os.path.splitext(str(name))[1].lower(), kind)
            given = name or given
        if isinstance(given, bytes):
            return self._stored(given, "", kind)
        if not isinstance(given, str):
            raise ValueError(f"{str(given)[:40]} should be a path, to the row's {kind}")
        if given.startswith("data:"):
            return self._stored(*decoded_data_url(given), kind)
        if given.startswith("file:"):
            return url2pathname(urlsplit(given).path)
        if "://" in given:
            return _downloaded(given, kind)
        return _joined(self.root, given)

    def video(self, given: object) -> dict[str, Any]:
        """`video` names it. A video that is given as a list of pictures has those as `frame_files`."""
        if not isinstance(given, list):
            return {"video": self.path(given, "video")}
        if not given:
            raise ValueError("a video has an empty list of frames; remove it")
        files = [self.path(frame, "image") for frame in given]
        return {"video": files[0], "frame_files": files}

    def _stored(self, content: bytes, suffix: str, kind: str) -> str:
        """Named after its content, so that rows which repeat a video share one file."""
        suffixes = VIDEO_SUFFIXES if kind == "video" else IMAGE_SUFFIXES
        digest = hashlib.sha256(content).hexdigest()[:32]
        name = digest + (suffix if suffix in suffixes else suffixes[0])  # decoders go by the content
        file = os.path.join(self.store or _cache(), digest[:2], name)
        if not os.path.exists(file):
            with replacing(Path(file)) as partial:
                partial.write_bytes(content)
        return file


def listed_videos(given: object) -> list[object]:
    """One video or several. A flat list of pictures is the frames of one."""
    if not isinstance(given, list):
        return [given]
    names = [one.get("path") if isinstance(one, dict) else one for one in given]
    is_frames = all(isinstance(name, str) and name.lower().endswith(IMAGE_SUFFIXES) for name in names)
    return [given] if is_frames else given


def shown_name(file: str, root: Path) -> str:
    """The same on every machine, so that results can be compared. The cache's files are named after their content."""
    return os.path.basename(file) if file.startswith(_cache()) else Path(os.path.relpath(file, root)).as_posix()


@lru_cache(maxsize=1024)
def _joined(root: str, path: str) -> str:
    """Cached, since the rows about one video usually follow each other."""
    return os.path.join(root, os.path.expanduser(path.replace("\\", "/")))


@lru_cache(maxsize=1)
def _cache() -> str:
    return str(Path(constants.HF_ASSETS_CACHE, "cambrian-p", "media").expanduser())


def decoded_data_url(url: str) -> tuple[bytes, str]:
    """A `data:` URL's content and file suffix."""
    header, _, payload = url.partition(",")
    try:
        content = base64.b64decode(payload, validate=True)
    except binascii.Error as error:
        raise ValueError(f"{url[:40]}... is not valid base64; encode the file again") from error
    return content, mimetypes.guess_extension(header.removeprefix("data:").partition(";")[0]) or ""


def _downloaded(url: str, kind: str) -> str:
    """`datasets` names the files of a Hub data set by `hf://` addresses. Other addresses are never fetched."""
    if not url.startswith("hf://datasets/"):
        raise ValueError(f"{kind} {url[:80]} is an address; download the file, and give its path")
    owner, name_and_revision, file = url.removeprefix("hf://datasets/").split("/", 2)
    name, _, revision = name_and_revision.partition("@")
    try:
        return hf_hub_download(f"{owner}/{name}", file, repo_type="dataset", revision=revision or None)
    except OSError as error:
        raise ValueError(f"{kind} {url[:80]} cannot be downloaded; check the address") from error
