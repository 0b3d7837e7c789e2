"""What a server takes. The command's help shows it, so nothing slow is imported here."""

from dataclasses import dataclass
from pathlib import Path

MAX_PIXELS = 4096 * 4096  # of a frame or an image
MAX_PATH_FRAMES = 18_000  # of a video whose path is asked for: ten minutes at 30 frames a second


@dataclass(frozen=True)
class ServerSettings:
    """The fields are options of `cambrian-p serve`; docs/server.md describes them."""

    frames: int | None = None
    max_frames: int = 256
    max_body_mb: int = 100
    max_queue: int = 32
    cache_mb: int = 2048
    media_dir: Path | None = None
    api_key: str | None = None
