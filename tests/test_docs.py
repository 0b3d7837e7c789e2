"""The manual's examples run as they are written, and its links and paths lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import samples
from cambrian_p import Trajectory
from cambrian_p.cli import build_parser, main
from cambrian_p.inference.defaults import ASK_MODEL, NANO, POSE_BENCHMARK_MODEL
from cambrian_p.processing.datasets.rooms.export import write_video
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.recipes.train import load_recipe
from tiny import RELEASED, SMOLVLM

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
# These serve until stopped, upload, or need a benchmark's data or a large model, so only their options are checked.
NOT_RUN = re.compile(
    r"^app(?!.*--space)|^serve|--push-to-hub|^eval (qa vsibench|pose scannet|score|compare)"
    r"|^train qwen|^annotate(?!.*--screen none)"
)
SHORT_RUN = ["--max_steps=4", "--dataloader_num_workers=0"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cambrian-p ")]


def pages_with(find):
    return pytest.mark.parametrize("page", [page for page in PAGES if find(page)], ids=lambda page: page.stem)


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    for seed in (101, 102, 103):
        write_video(Room("test", seed, seconds=3.5 if seed > 101 else 3, fps=10), folder / f"{seed}.mp4")
    return folder


@pytest.fixture
def reader(checkpoints, backbones, footage, tmp_path, monkeypatch):
    """A reader's folder. Tiny models stand in it under the Hub names of the real ones."""
    monkeypatch.chdir(tmp_path)
    released = RELEASED / "checkpoints" / "p-64-bidirectional"
    models = {ASK_MODEL: released, POSE_BENCHMARK_MODEL: released, SMOLVLM: backbones["smolvlm"]}
    for name, folder in (models | {"runs/mine": checkpoints["smolvlm"]}).items():
        shutil.copytree(folder, name)
    samples.mixed_manifest(tmp_path)
    samples.scannet_raw(tmp_path / "scans" / "scene0012_01")
    shutil.copy(footage / "101.mp4", "walk.mov")
    shutil.copytree(footage, "videos")
    shutil.copy("walk.tum", "groundtruth.txt")
    Trajectory.load("walk.tum").save("walk.tum")  # so that the examples may replace it


@pages_with(lambda page: blocks(page, "python"))
def test_python_examples_run(page, reader):
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pages_with(commands)
def test_commands_run(page, reader):
    if page.stem == "data":  # it starts by making one
        Path("manifest.jsonl").unlink()
    for words in commands(page):
        if not NOT_RUN.search(" ".join(words)):
            assert main(words + SHORT_RUN * (words[0] == "train")) == 0, words
        elif words[0] == "train":
            load_recipe(words[1], words[2:])
        else:
            build_parser().parse_args(words)


@pytest.mark.parametrize("page", [*PAGES, NANO / "README.md"], ids=lambda page: page.stem)
def test_links_and_paths_exist(page):
    text = page.read_text()
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], heading
    for path in re.findall(
        r"[` ]((?:modeling_cambrian_p|processing|recipes|eval|src|benchmarks|tests)/[\w./-]*)", text
    ):
        assert (ROOT / path).exists(), path
