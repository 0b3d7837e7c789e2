"""Recipe files, command-line overrides, and checking either against a dataclass."""

import re
import types
import typing
from dataclasses import MISSING, fields
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import yaml

from ..processing.files.spelling import nearest_name
from ..processing.files.text import read_text

RECIPE_FILE = "recipe.yaml"  # in a run's folder
BUILT_IN, LAUNCHER_FILES = Path(__file__).with_name("configs"), Path(__file__).with_name("accelerate")
T = TypeVar("T")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := next((key for key in keys if keys.count(key) > 1), None):
            raise yaml.MarkedYAMLError(problem=f"{repeated} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-5 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]*\d\.?[eE][-+]?\d+$"), list("-+.0123456789")
)


def _parse(text: str, where: str | Path) -> object:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{where}{line}: not valid YAML ({error.problem}); correct it.") from error


def recipe_names() -> list[str]:
    return sorted(file.stem for file in BUILT_IN.glob("*.yaml"))


def read_recipe(name: str, folder: Path = Path(), seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file, or a built-in recipe by name. `extends` names another whose keys it replaces."""
    path = folder / name if (folder / name).is_file() else BUILT_IN / f"{name}.yaml"
    if not path.is_file():
        raise FileNotFoundError(f"{name} is neither a recipe file nor one of: {', '.join(recipe_names())}.")
    if path.resolve() in seen:
        raise ValueError(f"{path} extends itself; remove its `extends`.")
    values = _parse(read_text(path), path)
    if not isinstance(values, dict):
        raise ValueError(f"{path} should hold lines of `key: value`.")
    for key in ("datasets", "eval_datasets"):
        for entry in values[key] if isinstance(values.get(key), list) else []:
            # A relative path starts in the working folder or, failing that, beside the recipe.
            if isinstance(entry, dict) and isinstance(given := entry.get("path"), str):
                beside = path.parent / given
                entry["path"] = str(beside) if beside.exists() and not Path(given).exists() else given
    parent = values.pop("extends", None)
    return values if parent is None else read_recipe(str(parent), path.parent, (*seen, path.resolve())) | values


def apply_overrides(values: dict[str, Any], arguments: list[str]) -> None:
    """`--key value`, with the value in YAML. Dots reach inside: `--datasets.0.path mine.jsonl`."""
    pending = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    while pending:
        if not (flag := pending.pop(0)).startswith("--"):
            raise ValueError(f"Unexpected {flag!r}; write overrides as --key value.")
        text = pending.pop(0) if pending and not pending[0].startswith("--") else "true"
        *parents, last = (int(part) if part.isdigit() else part.replace("-", "_") for part in flag[2:].split("."))
        try:
            node: Any = values
            for part in parents:
                node = node[part] if isinstance(part, int) else node.setdefault(part, {})
            node[last] = _parse(text, flag)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{flag} names nothing in the recipe; check its spelling and its numbers.") from error


def build(kind: type[T], values: object, where: str) -> T:
    """A dataclass from settings that a person wrote. Unknown keys and wrong types are errors."""
    if not isinstance(values, dict):
        raise ValueError(f"{where} should hold keys and values, not {values!r}.")
    known = {field.name: field for field in fields(kind) if field.init}  # type: ignore[arg-type]
    checked = {}
    for key, value in values.items():
        if key not in known:
            close = nearest_name(str(key), known)
            fix = f"did you mean {close!r}?" if close else "remove it."
            raise ValueError(f"{where}: unknown key {key!r}; {fix}")
        checked[key] = _conform(value, known[key].type, f"{where}: {key}")
    for key, field in known.items():
        if key not in checked and field.default is MISSING and field.default_factory is MISSING:
            raise ValueError(f"{where} lacks {key!r}.")
    return kind(**checked)


def _conform(value: object, annotation: object, where: str) -> object:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    options: list[Any] = [
        typing.get_origin(one) or one for one in (typing.get_args(annotation) if is_union else [annotation])
    ]
    if not all(isinstance(option, type) and option is not Any for option in options):
        return value
    options = [str if issubclass(option, Enum) else option for option in options]
    if type(value) in options or (type(value) is int and float in options):
        return value
    if type(value) is float and int in options and value.is_integer():
        return int(value)
    if str in options and isinstance(value, int | float):
        return "no" if value is False else str(value)  # YAML reads `save_strategy: no` as false
    if list in options and isinstance(value, str | dict):
        return [value]
    raise ValueError(f"{where} cannot be {value!r}; it takes {' or '.join(option.__name__ for option in options)}.")
