"""A request's videos and images. They come as `data:` URLs, or from the one folder that the operator names."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ..processing.datasets.media import decoded_data_url
from ..processing.files.fingerprints import fingerprint
from ..processing.video.decoding import VideoFile, open_upload
from ..processing.video.images import open_image
from .limits import MAX_PIXELS
from .schema import Refusal


@dataclass(frozen=True)
class MediaFile:
    """`name` is what messages call it, and `digest` is of its content."""

    path: Path
    name: str
    digest: str

    def as_video(self) -> VideoFile:
        return open_upload(self.path, self.name, MAX_PIXELS)

    def checked_image(self) -> str:
        try:
            with open_image(self.path) as image:
                width, height = image.size
                if width * height > MAX_PIXELS:
                    raise Refusal(400, f"{self.name} is {width} by {height}, over {MAX_PIXELS:,} pixels; shrink it.")
                image.load()
        except (ValueError, OSError):
            raise Refusal(400, f"{self.name} is damaged or not a picture; send a JPEG, PNG or WebP.") from None
        return str(self.path)


def media_file(url: str, name: str, scratch: Path, media_dir: Path | None) -> MediaFile:
    """What a `data:` URL holds is written to `scratch`."""
    if url.startswith("data:"):
        content, _ = decoded_data_url(url)
        digest = hashlib.sha256(content).hexdigest()
        (path := scratch / digest).write_bytes(content)
        return MediaFile(path, name, digest)
    is_file_url = url.startswith("file:")
    if media_dir is None or ("://" in url and not is_file_url):
        local = "" if media_dir is None else ", or a file's name in the server's media folder"
        raise Refusal(400, f"{name} is not a data: URL, and this server fetches nothing; send it as one{local}.")
    path = (media_dir / (url2pathname(urlsplit(url).path) if is_file_url else url)).resolve()
    if not (path.is_relative_to(media_dir.resolve()) and path.is_file()):  # one message, which reveals no other file
        raise Refusal(400, f"{name} is not a file in the server's media folder; check its name.")
    return MediaFile(path, name, fingerprint([path]) + str(path.stat().st_mtime_ns))
