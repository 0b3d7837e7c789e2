"""The page as a Hugging Face Space. It carries a copy of this package, so it depends on no copy elsewhere."""

import shutil
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from huggingface_hub import SpaceCardData

from ..processing.extras import requirements
from ..processing.files.outputs import new_folder

_SUBPACKAGES = ("modeling_cambrian_p", "processing", "eval", "recipes")
_APP = """\
import os

from cambrian_p import CambrianP
from cambrian_p.app.server import LOOPBACK, serve

MODEL = {name!r}

model = CambrianP.from_pretrained(MODEL, **{options!r})
host = os.environ.get("GRADIO_SERVER_NAME", LOOPBACK)  # a Space sets it
serve(model, MODEL, num_frames={num_frames}, max_upload_mb={max_upload_mb}, host=host)
"""


def write_space(out: Path, name: str, options: dict[str, Any], num_frames: int | None, max_upload_mb: int) -> None:
    """`options` go to `CambrianP.from_pretrained`."""
    if name != "nano" and (Path(name).exists() or Path(name).is_absolute()):
        raise ValueError(f"A Space cannot reach {name}; upload it with `cambrian-p export`, and give its Hub name.")
    card = SpaceCardData(title="Cambrian-P", sdk="gradio", sdk_version=version("gradio"), python_version="3.11")
    needed = requirements() + (requirements("quantize") if options["quantize"] else [])
    texts = {
        "README.md": f"---\n{card}\n---\n\nQuestions about a video, and its camera's path in 3-D, with `{name}`.\n",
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
