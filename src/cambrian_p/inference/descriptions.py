"""Describing a checkpoint: which one it is, for results and runs, and its limits, for its card and the web page."""

import hashlib
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from transformers.utils import cached_file

from ..modeling_cambrian_p.checkpoints.configs import adapter_base, stored_config
from ..modeling_cambrian_p.checkpoints.released import released_settings
from ..modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig
from ..processing.files.fingerprints import fingerprint
from ..processing.processing_cambrian_p import CambrianPProcessor
from .defaults import resolve

_SETTINGS_FILES = ("*config.json", "chat_template.*", "tokenizer.*", "vocab.json", "merges.txt", "*_tokens*.json")


def describe_model(name: str, revision: str | None = None) -> dict[str, Any]:
    """What a checkpoint is, whatever it is called: the Hub's commit, or hashes of a folder's files."""
    stored_config(name, revision=revision)  # which refuses what is no checkpoint
    described: dict[str, Any]
    if Path(name).is_dir():
        digest = hashlib.sha256()
        for path in sorted(Path(name).glob("*.safetensors")):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        settings = sorted({path for pattern in _SETTINGS_FILES for path in Path(name).glob(pattern)})
        described = {"revision": f"sha256:{digest.hexdigest()}", "settings": fingerprint(settings)}
    else:
        described = {"revision": Path(cached_file(name, "config.json", revision=revision)).parent.name}
    base = adapter_base(name, revision=revision)
    return described | ({"base": describe_model(*base)} if base else {})


def known_wordings(processor: CambrianPProcessor) -> list[str]:
    """The questions of a model that knows only a few, with a name in each slot. Other models have none."""
    known = processor.known_questions or {"templates": [], "names": []}
    return [template.format(*known["names"]) for template in known["templates"] if "\n" not in template]


def model_limits(config: CambrianPConfig, processor: CambrianPProcessor, num_frames: int | None = None) -> list[str]:
    num_frames = num_frames or processor.num_frames
    limits = [f"Answers draw on {num_frames} evenly spread frames, without sound, and can be wrong."]
    if processor.known_questions:
        limits.append(
            f"It is a small model for generated rooms, and knows only {len(known_wordings(processor))} kinds of "
            "question. On real video, do not rely on its answers, or on its positions until they are refined."
        )
    if not config.gives_poses:
        return [
            *limits,
            "It has no trained pose head, so a camera path comes from `nano` and the pixels, at no known scale.",
        ]
    if config.is_metric:
        limits.append("Positions are in metres, as far as the model can judge them from pictures.")
    else:
        limits.append("Positions are not in metres: their scale is arbitrary.")
    if config.trained_frames:
        apart = f", up to {config.trained_spacing:.2g} s apart" if config.trained_spacing else ""
        limits.append(
            f"It places {config.trained_frames} frames at a time{apart}. cambrian-p joins longer paths from such "
            "windows, which drift unless they are refined against the pixels."
        )
    return limits


def describe_loaded(name: str | Path, dtype: torch.dtype, options: dict[str, Any]) -> dict[str, Any]:
    """What a results file says of a model that `CambrianP.from_pretrained` loaded with these `options`."""
    described = {"name": str(name), **describe_model(resolve(name)), "dtype": str(dtype)}
    changes = {key: options.get(key) for key in ("quantize", "window")} | {"overrides": released_settings(options)}
    return described | {key: value for key, value in changes.items() if value}


def library_versions(more: Sequence[str] = ()) -> dict[str, str]:
    return {name: version(name) for name in ("cambrian-p", "torch", "transformers", "av", "pillow", *more)}
