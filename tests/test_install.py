"""The package as a stranger gets it: built, installed in a new environment, and run away from the checkout."""

import json
import shlex
import shutil
import sys
import zipfile
from configparser import ConfigParser
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import samples
from cambrian_p import CambrianP, Trajectory
from environments import environment, run
from tiny import VIDEO

ROOT = Path(__file__).parents[1]
SETUP = ConfigParser()
SETUP.read(ROOT / "setup.cfg")
TURN = "Which way did the camera turn?"


def declared(section, key):
    return SETUP[section][key].strip().splitlines()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as one commit."""
    folder = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", ":!tests", cwd=ROOT).stdout
    for name in filter(lambda name: name and (ROOT / name).exists(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    for command in ("init", "add .", "-c user.name=test -c user.email= -c commit.gpgsign=false commit -m all"):
        run("git", *command.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def install(folder, what):
    """Into an environment with the declared dependencies and no others. Returns its `cambrian-p`."""
    python = environment(folder, declared("options", "install_requires"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", what)
    return python.with_name("cambrian-p")


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("from-wheel"), wheel)


@pytest.fixture(scope="module")
def from_git(source, tmp_path_factory):
    return install(tmp_path_factory.mktemp("from-git"), f"git+{source.as_uri()}")


def test_the_wheel_and_the_git_url_hold_the_whole_tree(source, wheel, from_git):
    def files(folder):
        found = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc")
        return {file.relative_to(folder).as_posix() for file in found}

    package, outside = source / "src" / "cambrian_p", ("modeling_cambrian_p", "processing", "eval", "recipes")
    assert not any(path.is_symlink() for path in source.rglob("*"))
    linked = {f"{folder}/{name}" for folder in outside for name in files(source / folder)}
    built = {name.removeprefix("cambrian_p/") for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    built.remove("cambrian_p_command.py")
    assert built == files(package) | linked
    assert built == files(next(from_git.parents[1].glob("lib/*/site-packages/cambrian_p")))


@pytest.mark.parametrize("route", ["from_wheel", "from_git"])
def test_the_embedded_model_gives_an_answer_and_a_path(request, route, tmp_path):
    options = "--model", "nano", "--poses", "walk.tum", "--plot", "walk.png", "--json"
    result = run(request.getfixturevalue(route), "ask", VIDEO, TURN, *options, cwd=tmp_path)
    assert json.loads(result.stdout)["answers"] == CambrianP.from_pretrained("nano").ask(VIDEO, TURN)
    assert len(Trajectory.load(tmp_path / "walk.tum")) == 23


def test_a_built_in_recipe_trains(from_wheel, backbones, tmp_path):
    small = {"model_name_or_path": backbones["smolvlm"], "datasets": samples.mixed_manifest(tmp_path), "max_steps": 1}
    small |= {"num_frames": 2, "frame_size": 64, "dataloader_num_workers": 0, "output_dir": "run"}
    small |= {"per_device_train_batch_size": 9, "gradient_accumulation_steps": 1}
    run(from_wheel, "train", "smolvlm2-cpu", *(f"--{key}={value}" for key, value in small.items()), cwd=tmp_path)
    assert len(CambrianP.from_pretrained(tmp_path / "run").poses(VIDEO, 2)) == 2


@pytest.mark.parametrize(("extra", "command"), [("app", ["app"]), ("lmms", ["eval", "qa", "mvbench"])])
def test_a_missing_extra_gives_the_command_that_installs_it(from_wheel, tmp_path, extra, command):
    (line,) = run(from_wheel, *command, status=1, cwd=tmp_path).stderr.splitlines()
    python, *words = shlex.split(line.partition("; run: ")[2])
    assert (Path(python), words[:3]) == (from_wheel.with_name("python"), ["-m", "pip", "install"])
    assert set(map(Requirement, words[3:])) == set(map(Requirement, declared("options.extras_require", extra)))


def test_the_manual_states_the_lowest_versions():
    manual = (ROOT / "docs" / "installation.md").read_text()
    for needed in map(Requirement, declared("options", "install_requires") + declared("options.extras_require", "app")):
        (lowest,) = (bound.version for bound in needed.specifier if bound.operator == ">=")
        assert f"{needed.name} {lowest}" in " ".join(manual.split())
