"""The code keeps the shape that CONTRIBUTING.md lays out."""

import ast
import inspect
import subprocess
import sys
import textwrap
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from cambrian_p import CambrianPForConditionalGeneration

ROOT = Path(__file__).parents[1]
OUTSIDE = ("modeling_cambrian_p", "processing", "eval", "recipes")
FILES = [file for folder in (*OUTSIDE, "src/cambrian_p") for file in (ROOT / folder).rglob("*.py")]
# From the bottom up. A module belongs to the longest name that fits it, and may import from lower levels and itself.
LEVELS = (
    ["modeling_cambrian_p"],
    ["processing.extras", "processing.worker", "processing.listening", "processing.files"],
    ["processing.video"],
    ["processing.geometry"],
    ["processing"],
    ["processing.reconstruction", "processing.datasets"],
    ["processing.annotation", "auto"],
    ["inference"],
    ["eval"],
    ["recipes"],
    ["app", "export", "server"],
    ["commands"],
    ["cli"],
    ["__main__"],
)
LEVEL_OF = {name: level for level, names in enumerate(LEVELS) for name in names}


def module_of(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts).removeprefix("src.cambrian_p.")


def layer_of(module):
    return max((name for name in LEVEL_OF if f"{module}.".startswith(f"{name}.")), key=len)


def imports_of(file):
    """Also those inside functions and those for type checking. Ours come without `cambrian_p.` in front."""
    package = f"cambrian_p.{module_of(file)}".rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            target = resolve_name("." * node.level + (node.module or node.names[0].name), package)
            yield target.removeprefix("cambrian_p."), target.startswith("cambrian_p.")
        elif isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)


def test_a_layer_imports_only_those_below_it():
    for file in (file for file in FILES if module_of(file) != "__init__"):
        own = layer_of(module_of(file))
        for target, is_ours in imports_of(file):
            if is_ours:
                assert layer_of(target) == own or LEVEL_OF[layer_of(target)] < LEVEL_OF[own], f"{file}: {target}"
            else:
                assert own == "recipes" or target.partition(".")[0] not in ("trl", "cambrian_p"), f"{file}: {target}"


def test_the_subfolders_of_a_folder_do_not_import_each_other_in_a_circle():
    folders = {module_of(file).rpartition(".")[0] for file in FILES}
    needs = {folder: set() for folder in folders}
    for file in FILES:
        own = module_of(file).rpartition(".")[0]
        others = {target.rpartition(".")[0] for target, is_ours in imports_of(file) if is_ours} - {own, ""}
        siblings = {other for other in others if other.rpartition(".")[0] == own.rpartition(".")[0]}
        needs[own] |= siblings
    assert len(list(TopologicalSorter(needs).static_order())) == len(folders)


def test_no_folder_has_more_than_fifteen_modules():
    for folder in {file.parent for file in FILES}:
        assert len([file for file in folder.glob("*.py") if file.stem != "__init__"]) <= 15, folder


def test_forward_fits_a_screen():
    source = textwrap.dedent(inspect.getsource(CambrianPForConditionalGeneration.forward))
    _, first, *_, last = ast.parse(source).body[0].body
    assert last.end_lineno - first.lineno < 45


@pytest.mark.parametrize(
    ("code", "registers"),
    [("sys.argv[0] = 'cambrian-p'; import cambrian_p", True), ("import cambrian_p_command", False)],
)
def test_only_the_command_puts_registration_off(code, registers):
    check = f"import sys; {code}; assert ('cambrian_p.auto' in sys.modules) == ('numpy' in sys.modules) == {registers}"
    subprocess.run([sys.executable, "-c", check], check=True)
