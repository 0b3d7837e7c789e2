"""The page as a Hugging Face Space. It carries a copy of this package, so it depends on no copy elsewhere."""

import shutil
from importlib import import_module
from pathlib import Path
from typing import Any

from huggingface_hub import SpaceCardData

from ..processing.extras import requirements
from ..processing.files.outputs import new_folder

_SUBPACKAGES = ("modeling_cambrian_p", "processing", "eval", "recipes")
_APP = """\
import os

from cambrian_p.app.server import LOOPBACK, serve

# A Space sets these.
host, port = os.environ.get("GRADIO_SERVER_NAME", LOOPBACK), int(os.environ.get("GRADIO_SERVER_PORT", 7860))
serve({name!r}, {options!r}, num_frames={num_frames}, max_upload_mb={max_upload_mb}, host=host, port=port)
"""


def write_space(
    out: Path, name: str | None, options: dict[str, Any], num_frames: int | None, max_upload_mb: int
) -> None:
    """`options` go to `CambrianP.from_pretrained`."""
    if name and name != "nano" and (Path(name).exists() or Path(name).is_absolute()):
        raise ValueError(f"A Space cannot reach {name}; upload it with `cambrian-p export`, and give its Hub name.")
    # This kind of Space installs requirements.txt and runs app.py, which may serve any page.
    card = SpaceCardData(title="Cambrian-P", sdk="gradio", app_file="app.py", python_version="3.11")
    needed = requirements() + requirements("app") + (requirements("quantize") if options["quantize"] else [])
    texts = {
        "README.md": f"---\n{card}\n---\n\nQuestions about a video, and its camera's path in 3-D.\n",
        "app.py": _APP.format(name=name, options=options, num_frames=num_frames, max_upload_mb=max_upload_mb),
        "requirements.txt": "\n".join(needed) + "\n",
    }
    with new_folder(out) as folder:
        # In a checkout, the subpackages lie outside the package's own folder.
        skipped = shutil.ignore_patterns("__pycache__", *_SUBPACKAGES)
        shutil.copytree(Path(__file__).parents[1], folder / "cambrian_p", ignore=skipped)
        for part in _SUBPACKAGES:
            source = import_module(f"cambrian_p.{part}").__path__[0]
            shutil.copytree(source, folder / "cambrian_p" / part, ignore=shutil.ignore_patterns("__pycache__"))
        for file, text in texts.items():
            (folder / file).write_text(text, encoding="utf-8")
