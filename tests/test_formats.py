"""Files that version 1 wrote keep their meaning, and files from a newer version are refused by name."""

import json
import shutil

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from transformers import AutoModel, AutoProcessor

from cambrian_p import Trajectory
from cambrian_p.cli import main
from tiny import FIXTURES, VIDEO

V1 = FIXTURES / "formats" / "v1"


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """The samples, in a folder where their relative paths hold."""
    (tmp_path / "released").symlink_to(FIXTURES / "released")
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "formats" / "v1"))
    return tmp_path / "formats" / "v1"


@pytest.mark.parametrize("name", ["checkpoint", "adapter"])
def test_a_stored_checkpoint_gives_the_outputs_that_it_gave(copy, name):
    model, processor = AutoModel.from_pretrained(name), AutoProcessor.from_pretrained(name)
    output = model.generate(**processor(text="Where?", videos=VIDEO), max_new_tokens=6, output_poses=True)
    expected = json.loads((V1 / "expected.json").read_text())[name]
    assert output.sequences[0].tolist() == expected["tokens"]
    torch.testing.assert_close(output.poses[0], torch.tensor(expected["poses"]), atol=1e-5, rtol=0)


@pytest.mark.parametrize("suffix", ["json", "npz", "tum"])
def test_a_stored_trajectory_is_the_path_that_it_was(suffix):
    path = Trajectory.load(V1 / f"trajectory.{suffix}")
    turns = Rotation.from_matrix(path.world_from_camera[:, :3, :3]).as_rotvec(degrees=True)
    np.testing.assert_allclose(turns, [[0, 0, 0], [0, 30, 0], [0, 90, 0]], atol=1e-9)
    assert path.positions.tolist() == [[0, 0, 0], [1, 0, 0], [2, 0, 0]]
    assert (path.timestamps.tolist(), path.is_metric) == ([0, 1.1, 2.2], True)
    if suffix != "tum":
        assert (path.frame_indices.tolist(), path.size_hw) == ([0, 11, 22], (64, 96))
        np.testing.assert_array_equal(path.intrinsics[:, 0, 0], [80, np.nan, 80])


def test_a_trajectory_is_still_written_as_it_was(tmp_path):
    Trajectory.load(V1 / "trajectory.json").save(tmp_path / "again.json")
    stored = json.loads((V1 / "trajectory.json").read_text())
    assert json.loads((tmp_path / "again.json").read_text()) == stored | {"is_measured": [False] * 3}


def test_a_stored_manifest_has_its_three_kinds_of_row(capsys):
    assert main(["data", "check", str(V1 / "manifest.jsonl")]) == 0
    report = capsys.readouterr().out
    assert all(f"1 {kind}" in report for kind in ("joint", "pose-only", "QA-only")), report


def test_a_stored_annotation_folder_is_resumed_whole_and_trains(copy, capsys):
    folder = copy / "annotation" / "posed"
    stored = {file: file.read_bytes() for file in (folder / "manifest.jsonl", *folder.glob("poses/*"))}
    assert main(["annotate", "annotation/videos", "--out", str(folder), "--screen", "none"]) == 0
    assert "[1/" not in capsys.readouterr().err  # no clip was done again
    assert {file: file.read_bytes() for file in stored} == stored
    assert main(["data", "check", str(folder), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert (rows["joint"], rows["QA-only video"]) == (1, 1)


def test_stored_results_are_compared_and_their_log_is_not_trusted(copy, capsys):
    """That log names its videos, and says nothing of their content."""
    log = copy / "results.log/process-0.jsonl"
    log.write_text(log.read_text().replace("3^", "stale"))
    command = ["qa", "manifest.jsonl", "--model", "checkpoint", "--max-new-tokens", "2", "--out", "results.json"]
    assert main(["--traceback", "eval", *command]) == 0
    assert [item["prediction"] for item in json.loads((copy / "results.json").read_text())["items"]] == ["3^", "3^"]
    capsys.readouterr()
    assert main(["eval", "compare", str(V1 / "results.json"), "results.json", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["difference"] == 0


@pytest.mark.parametrize(
    ("file", "command", "named"),
    [
        ("checkpoint/config.json", ["export", "checkpoint", "--out", "new"], "checkpoint has checkpoint"),
        ("checkpoint/config.json", ["ask", str(VIDEO), "Where?", "--model", "adapter"], "checkpoint has checkpoint"),
        ("adapter/config.json", ["ask", str(VIDEO), "Where?", "--model", "adapter"], "adapter has checkpoint"),
        (
            "trajectory.json",
            ["eval", "trajectory", "trajectory.tum", "trajectory.json"],
            "trajectory.json has trajectory",
        ),
        ("manifest.jsonl", ["data", "check", "manifest.jsonl"], "manifest.jsonl, line 1: manifest"),
        (
            "annotation/posed/annotate.json",
            ["annotate", "annotation/videos", "--out", "annotation/posed", "--screen", "none"],
            "posed has annotation",
        ),
        ("results.json", ["eval", "compare", "results.json", "results.json"], "results.json has results"),
    ],
)
def test_a_newer_version_is_refused_by_name(copy, capsys, file, command, named):
    (copy / file).write_text((copy / file).read_text().replace('"format_version": 1', '"format_version": 2'))
    assert main(command) == 1
    message = "".join(capsys.readouterr())
    assert f"{named} format version 2" in message
    assert "upgrade cambrian-p" in message


def test_the_auto_classes_refuse_a_newer_checkpoint(copy):
    config = copy / "checkpoint/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 2, "vlm_config": "changed"}))
    with pytest.raises(ValueError, match=r"format version 2.*upgrade cambrian-p"):
        AutoModel.from_pretrained("checkpoint")
