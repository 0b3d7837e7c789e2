"""A benchmark's archives are opened, and its revision is chosen, recorded and compared."""

import json
import tarfile
from datetime import timedelta
from pathlib import Path

import pytest
from test_eval_qa import SMALL

from cambrian_p.cli import main
from cambrian_p.inference import processes
from samples import put
from tiny import VIDEO

OLD, NEW = "27ff0a2d".ljust(40, "0"), "0903eb0b".ljust(40, "0")
MEMBER = "ScanNet/videos/val/scene0011_00.mp4"


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Two revisions of VSTI-Bench, as it is published. A label changed between them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "home"))
    for commit, truth in ((OLD, "2"), (NEW, "3")):
        row = {"video_path": MEMBER, "question_type": "camera_displacement", "question": "How far?"}
        put(tmp_path / commit / "test.json", [row | {"ground_truth": "1"}, row | {"ground_truth": truth}])
        with tarfile.open(tmp_path / commit / "ScanNet.tar.gz", "w:gz") as archive:
            archive.add(VIDEO, MEMBER)

    def download(repository, repo_type, revision):
        assert (repository, repo_type) == ("Journey9ni/vstibench", "dataset")
        return tmp_path / next(commit for commit in (NEW, OLD) if commit.startswith(revision or ""))

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)


def evaluate(out, *options):
    return main(["eval", "qa", "vstibench", *SMALL, "--out", out, *options])


def test_a_revision_is_chosen_and_recorded_and_another_is_not_compared(capsys):
    assert [evaluate("new.json"), evaluate("old.json", "--revision", OLD[:8]), evaluate("a.json", "--data", OLD)] == [
        0
    ] * 3
    stored = [json.loads(Path(name).read_text()) for name in ("new.json", "old.json", "a.json")]
    assert [one["data_revision"] for one in stored] == [NEW, OLD, OLD]
    assert main(["eval", "compare", "old.json", "a.json"]) == 0
    assert main(["eval", "compare", "old.json", "new.json"]) == 1
    assert "different revisions" in capsys.readouterr().err
    assert evaluate("old.json") == evaluate("b.json", "--data", NEW, "--revision", OLD[:8]) == 1


def test_copies_that_record_no_revision_are_told_apart_by_their_questions(capsys):
    assert evaluate("hub.json") == 0
    for commit, name in ((NEW, "same"), (OLD, "other")):
        assert evaluate(f"{name}.json", "--data", str(Path(commit).rename(name))) == 0
    assert [main(["eval", "compare", "hub.json", f"{name}.json"]) for name in ("same", "other")] == [0, 1]


def test_a_tar_file_that_is_cut_short_is_named_and_nothing_of_it_is_kept(capsys):
    archive = Path(NEW, "ScanNet.tar.gz")
    archive.write_bytes(archive.read_bytes()[:5000])
    assert evaluate("out.json") == 1
    assert "ScanNet.tar.gz cannot be unpacked" in capsys.readouterr().err
    assert not list(Path("home").rglob("*.mp4"))


def test_processes_join_only_after_the_download_and_wait_long_for_each_other(monkeypatch):
    joined, state = [], processes.PartialState

    def join(**options):
        joined.append((options.get("timeout"), bool(list(Path("home").rglob("*.mp4")))))
        return state(**options)

    monkeypatch.setattr(processes, "PartialState", join)
    assert evaluate("out.json") == 0
    assert joined[0] >= (timedelta(hours=12), True)
    assert joined[0][1]
