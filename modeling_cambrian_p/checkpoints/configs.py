"""Finding a checkpoint, and reading its configuration without loading any weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError
from transformers import AutoConfig, PreTrainedConfig
from transformers.utils import cached_file

from ..backbones import RELEASED_FAMILY, STOCK_BACKBONES, STOCK_ONEVISION
from ..configuration_cambrian_p import FORMAT_VERSION, CambrianPConfig
from .released import RELEASED_TYPES, released_settings

_HUB_KEYS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def hub_kwargs(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: kwargs[key] for key in _HUB_KEYS if key in kwargs}


@contextmanager
def fetching(name: str | Path, advice: str = "") -> Iterator[None]:
    """Turn the many ways in which a checkpoint can be out of reach into one line."""
    try:
        yield
    except SafetensorError as error:
        raise ValueError(f"{name} has a damaged weights file ({error}); download or copy it again.") from error
    except (OSError, HFValidationError) as error:
        if Path(name).is_dir():
            raise
        raise OSError(
            f"{name} is not a folder here, and cannot be fetched from the Hub; check the name, your connection and "
            f"your login, or name a local folder{advice}."
        ) from error


def stored_config(name: str | Path, **hub: Any) -> dict[str, Any]:
    """A checkpoint's `config.json` as it is written, if it is one that we can open."""
    stored = PreTrainedConfig.get_config_dict(name, **hub)[0]
    if not stored:
        raise FileNotFoundError(f"{name} has no config.json; name a checkpoint folder or a model on the Hub.")
    if stored.get("model_type") not in (CambrianPConfig.model_type, *RELEASED_TYPES, *STOCK_BACKBONES):
        names = ", ".join(dict.fromkeys(backbone.name for backbone in STOCK_BACKBONES.values()))
        raise ValueError(f"{name} is a {stored.get('model_type')} model; use Cambrian-P or -S, {names}.")
    if stored.get("format_version", 1) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"{name} has checkpoint format version {stored['format_version']}; upgrade cambrian-p.")
    return stored


def load_config(name: str | Path, **kwargs: Any) -> CambrianPConfig:
    """Our configuration for any supported checkpoint. A stock model's has no pose head.

    Of `kwargs`, it takes the Hub's and those that override the authors' settings.
    """
    hub, overrides = hub_kwargs(kwargs), released_settings(kwargs)
    kind = stored_config(name, **hub)["model_type"]
    if overrides and kind not in RELEASED_TYPES:
        raise ValueError(f"{', '.join(overrides)} is a setting of the authors' files, which {name} is not; remove it.")
    if kind not in STOCK_BACKBONES:
        return CambrianPConfig.from_pretrained(name, **hub, **overrides)
    stock = AutoConfig.from_pretrained(name, **hub)
    dtype = stock.dtype or stock.get_text_config().dtype  # Qwen3-VL has it only there
    if stock.vision_config is None:
        raise ValueError(f"{name} has no vision part; name a checkpoint that takes images.")
    family = STOCK_ONEVISION if kind == RELEASED_FAMILY else None
    return CambrianPConfig(vlm_config=stock, backbone_family=family, dtype=dtype, has_pose_head=False)


def adapter_base(name: str | Path, **hub: Any) -> tuple[str, str] | None:
    """The model and revision that a LoRA folder was trained on; None for any other checkpoint."""
    file = cached_file(name, "adapter_config.json", _raise_exceptions_for_missing_entries=False, **hub)
    if file is None:
        return None
    adapter = json.loads(Path(file).read_bytes())
    if not adapter["base_model_name_or_path"]:
        raise ValueError(f"{file} names no base model; set its base_model_name_or_path.")
    return adapter["base_model_name_or_path"], adapter.get("revision") or "main"
