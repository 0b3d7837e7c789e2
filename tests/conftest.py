import re
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import tiny

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# Single cases of tests whose other cases always run.
SLOW_CASES = re.compile(
    r"every_recipe_takes_real_steps\[(?!cambrian-p-7b]|.*-lora]|smolvlm2-cpu)|commands_run\[(nano|annotation)]"
    r"|resumes_to_the_same_weights\[True|\[from_git]|videos\[walks/euroc|results_of_one_device\[.*-auto]"
    r"|(checkpointing|train_the_same_weights)\[siglip_qwen]"
)
REAL_DATA = Path(__file__).parents[2] / "shared" / "real-data"


def pytest_addoption(parser):
    parser.addoption("--real-data", type=Path, default=REAL_DATA, help="the folder of third-party sequences")
    parser.addoption("--require-real-data", action="store_true", help="fail, not skip, without that folder")
    parser.addoption("--require-browser", action="store_true", help="fail, not skip, without chromium on the PATH")
    parser.addoption("--slow", action="store_true", help="also run the longest tests")
    parser.addoption("--released", action="store_true", help="download and run the authors' 7B checkpoint")


def is_slow(item):
    values = getattr(item, "callspec", None) and item.callspec.params.values()
    families = {value for value in values or () if isinstance(value, str) and value in tiny.FAMILIES}
    is_exempt = item.get_closest_marker("every_family") or item.get_closest_marker("gpu")
    return (
        item.get_closest_marker("slow")
        or SLOW_CASES.search(item.name)
        or (families - set(tiny.USUAL_FAMILIES) and not is_exempt)
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    if is_slow(item) and not item.config.getoption("--slow"):
        pytest.skip("slow; run with --slow")
    if item.get_closest_marker("released") and not item.config.getoption("--released"):
        pytest.skip("downloads 16 GB; run with --released")


@pytest.fixture(scope="session")
def real_data(request):
    if not (folder := request.config.getoption("--real-data").resolve()).is_dir():
        stop = pytest.fail if request.config.getoption("--require-real-data") else pytest.skip
        stop(f"the third-party test data is not at {folder}")
    return folder


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """A tiny random checkpoint without a pose head, for each family."""
    root = tmp_path_factory.mktemp("backbones")
    stock = {family: tiny.save_stock(family, root / family) for family in tiny.STOCK_FAMILIES}
    return stock | {"siglip_qwen": tiny.RELEASED / "checkpoints" / "s-base"}


@pytest.fixture(scope="session")
def checkpoints(backbones, tmp_path_factory):
    """The same with a random pose head, marked as trained."""
    root = tmp_path_factory.mktemp("checkpoints")
    return {family: tiny.save_with_head(path, root / family) for family, path in backbones.items()}


@pytest.fixture(params=tiny.FAMILIES)
def family(request):
    return request.param
