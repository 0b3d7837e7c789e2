"""The modules that travel with a checkpoint."""

import importlib
import sys

import pytest

from cambrian_p import CambrianPForConditionalGeneration, CambrianPProcessor
from cambrian_p.modeling_cambrian_p.checkpoints import remote_code
from cambrian_p.modeling_cambrian_p.checkpoints.remote_code import gather
from samples import put


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes a package with the module `mine.top.entry`, and gathers that."""

    def make(entry):
        modules = {"__init__": "", "top/__init__": "", "top/entry": entry, "top/deep/__init__": "THREE = 3"}
        modules |= {"top/deep/one": "ONE = 1", "other/__init__": "", "other/two": "TWO = 2", "other/entry": "FOUR = 4"}
        for name, source in modules.items():
            put(tmp_path / "mine" / f"{name}.py", source)
        importlib.import_module("mine.top.deep.one")
        return gather("mine.top.entry")

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(remote_code, "PACKAGE", "mine")
    yield make
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "flat")]:
        del sys.modules[name]


def test_imports_of_every_depth_are_followed_and_the_copy_can_be_copied(package, tmp_path):
    entry = "from .deep.one import (\n    ONE as UNO,\n)\nfrom mine.other.two import TWO\nfrom .deep import THREE\n"
    sources = package(entry + "def later():\n    from ..other.entry import FOUR\n    return FOUR\n")
    assert sources.keys() == {"entry.py", "deep_one.py", "two.py", "deep.py"}
    for name, source in sources.items():
        put(tmp_path / "flat" / name, source)
    importlib.invalidate_caches()
    flat = importlib.import_module("flat.entry")
    assert (flat.UNO, flat.TWO, flat.THREE, flat.later()) == (1, 2, 3, 4)
    assert gather("flat.entry") == sources


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("from .missing import name", "mine.top.missing cannot be saved"),
        ("import mine.other.two", "line 1: write this import as"),
        ("from .deep import one", "line 1: import names from one"),
        ("from ..other.entry import FOUR", "would both be saved as entry.py"),
    ],
)
def test_an_import_that_cannot_be_carried_is_an_error(package, entry, problem):
    with pytest.raises(ImportError, match=problem):
        package(entry)


def test_a_checkpoint_carries_no_plots_readers_or_training_code():
    model, processor = (gather(cls.code_module) for cls in (CambrianPForConditionalGeneration, CambrianPProcessor))
    assert all(model[name] == processor[name] for name in model.keys() & processor.keys())
    words = ("plotting", "reading", "tables", "augmentation", "pose_sampling", "prefix", "cpu_layers", "settings")
    assert [name for name in model | processor if any(word in name for word in words)] == []


def test_an_import_for_type_checkers_is_not_required_of_the_user(package):
    entry = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from matplotlib import figure\n"
    assert "matplotlib" not in package(entry)["entry.py"]
