"""What a checkpoint was made from, in words that say nothing about the machine that it was made on."""

import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml
from huggingface_hub import ModelCard
from transformers.utils import cached_file

from ..inference.defaults import NANO, resolve
from ..modeling_cambrian_p.checkpoints.configs import adapter_base
from ..processing.files.text import read_text
from ..recipes.settings import RECIPE_FILE, read_recipe

_PRIVATE_KEY = re.compile(r"hub|token$|_dir$|^resume_from")  # access tokens, and where the run was kept


@dataclass(frozen=True)
class Origin:
    base: str | None  # a name on the Hub, or the last part of a folder's path
    is_on_hub: bool
    license: dict[str, str]  # a model card's `license`, `license_name` and `license_link`
    recipe: dict[str, Any] | None


def find_origin(name: str) -> Origin:
    recipe, card = _recipe(name), _card(name)
    base = (adapter_base(name) or [None])[0] or (recipe or {}).get("model_name_or_path")
    if not base and recipe is None:
        base = card.get("base_model") if Path(name).is_dir() else name
    base = resolve(base[0] if isinstance(base, list) else base) if base else None
    is_on_hub = bool(base and not Path(base).exists() and _file(base, "config.json"))
    shown = base if is_on_hub else _without_paths(base)
    if recipe is not None:
        recipe = _without_paths(recipe) | ({"model_name_or_path": shown} if base else {})
    license = _license(card) or (_license(_card(base)) if base else {})
    return Origin(shown, is_on_hub, license, recipe)


def _file(name: str, file: str) -> Path | None:
    try:
        return Path(cached_file(name, file))
    except OSError:  # the card then says that this is not recorded
        return None


def _recipe(name: str) -> dict[str, Any] | None:
    if Path(name) == NANO:
        return read_recipe("nano")
    is_intermediate = Path(name).is_dir() and re.fullmatch(r"checkpoint-\d+", Path(name).resolve().name)
    file = _file(str(Path(name).resolve().parent) if is_intermediate else name, RECIPE_FILE)
    return read_recipe(str(file)) if file else None


def _card(name: str) -> dict[str, Any]:
    file = _file(name, "README.md")
    try:
        return ModelCard(read_text(file), ignore_metadata_errors=True).data.to_dict() if file else {}
    except yaml.YAMLError as error:
        raise ValueError(f"{file} does not begin with valid YAML; correct it.") from error


def _license(card: dict[str, Any]) -> dict[str, str]:
    return {key: card[key] for key in ("license", "license_name", "license_link") if key in card}


def _without_paths(value: Any) -> Any:  # noqa: ANN401 (YAML)
    if isinstance(value, dict):
        return {_without_paths(k): _without_paths(v) for k, v in value.items() if not _PRIVATE_KEY.search(str(k))}
    if isinstance(value, list):
        return [_without_paths(item) for item in value]
    return PureWindowsPath(value).name if isinstance(value, str) else value  # it splits at either kind of slash
