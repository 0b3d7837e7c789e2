"""Earlier work is reused for the content that it came from, and for nothing else."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from test_outputs import EVAL, QA, TRAIN, command, contents, folder  # noqa: F401
from test_training import trained

import samples
from cambrian_p.eval.qa import answering
from cambrian_p.eval.qa.media import Videos
from cambrian_p.inference.defaults import NANO
from cambrian_p.processing.files.fingerprints import fingerprint
from footage import encode
from samples import put
from tiny import frames


@pytest.fixture
def asked(monkeypatch):
    """The rows that the model was given."""
    rows, answer = [], answering.answer_group
    monkeypatch.setattr(answering, "answer_group", lambda *args: (rows.extend(args[1]), answer(*args))[1])
    return rows


def change_weights(file):
    tensors = load_file(file)
    save_file(tensors | {"camera_tokens.weight": tensors["camera_tokens.weight"] + 1}, file, {"format": "pt"})


def test_a_fingerprint_goes_by_content_alone(tmp_path):
    put(tmp_path / "a/deep/x", b"1" * 10**5)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert fingerprint([tmp_path / "a"]) == fingerprint([tmp_path / "b"])
    shutil.copystat(tmp_path / "a/deep/x", put(tmp_path / "b/deep/x", b"1" * 30_000 + b"2" + b"1" * 69_999))
    assert fingerprint([tmp_path / "a"]) != fingerprint([tmp_path / "b"])
    put(tmp_path / "b/deep/x", b"1" * 99_999 + b"2")
    assert fingerprint([tmp_path / "a"], budget=2**14) != fingerprint([tmp_path / "b"], budget=2**14)


def test_a_question_is_asked_again_exactly_when_its_inputs_change(tmp_path, asked, capsys):
    row, history = {"video": "walk.mp4", "messages": QA}, [QA[0], {"role": "assistant", "content": "Up."}]
    shutil.copytree(NANO, "model")

    def count(*rows):
        asked.clear()
        put(tmp_path / "m.jsonl", list(rows))
        assert command(f"{EVAL} --model model --out out.json") == 0
        return len(asked)

    assert [count(row), count(row), count(row | {"start": 1}), count(row | {"end_frame": 9}, row)] == [1, 0, 1, 1]
    assert [count(row | {"messages": QA * 2}), count(row | {"messages": history + QA})] == [1, 1]
    encode(tmp_path / "walk.mp4", frames(5))
    assert [count(row), count(row)] == [1, 0]
    settings = json.loads(Path("model/processor_config.json").read_text())
    put(tmp_path / "model/processor_config.json", settings | {"known_questions": None})
    assert count(row) == 1
    os.remove("walk.mp4")
    assert command(f"{EVAL} --model model --out out.json") == 1
    assert "no such video" in capsys.readouterr().err


def test_another_folders_videos_of_the_same_names_are_neither_reused_nor_compared(tmp_path, asked, capsys):
    for seed, name in enumerate("ab"):
        put(tmp_path / name / "m.jsonl", [{"video": "walk.mp4", "messages": QA}])
        encode(tmp_path / name / "walk.mp4", frames(5, seed))
        assert command(EVAL.replace("m.jsonl", f"{name}/m.jsonl")) == 0
    assert len(asked) == 2
    assert command("eval compare " + " ".join(map(str, Path("results").glob("*.json")))) == 1
    assert "share no scored item" in capsys.readouterr().err


def test_a_video_that_was_unpacked_from_other_data_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "home"))
    for name in ("a", "b", "a"):
        (tmp_path / name).mkdir(exist_ok=True)
        with zipfile.ZipFile(tmp_path / name / "videos.zip", "w") as archive:
            archive.writestr("scan/1.mp4", name)
        assert Videos(tmp_path / name, "bench").find("scan/1.mp4").read_text() == name


RUN = f"{TRAIN} --model_name_or_path base --output_dir run"


@pytest.fixture
def finished(capsys):
    shutil.copytree(NANO, "base")
    assert command(RUN) == 0
    capsys.readouterr()
    return contents(Path("run"))


def test_a_finished_run_is_not_trained_again(finished, capsys):
    os.utime("walk.mp4", (0, 0))
    assert command(RUN) == 0
    assert "nothing to train" in capsys.readouterr().err
    assert contents(Path("run")) == finished
    put(Path("run/run.json"), json.loads(finished["run/run.json"]) | {"is_finished": False})  # killed while it saved
    assert command(RUN) == 0
    assert json.loads(Path("run/trainer_state.json").read_text())["global_step"] == 1
    assert Path("run/adapter_model.safetensors").read_bytes() == finished["run/adapter_model.safetensors"]


def test_a_run_is_not_resumed_on_other_inputs(tmp_path, finished, capsys):
    changes = {
        "m.jsonl": lambda file: put(file, file.read_text().replace("Left", "Right")),
        "walk.mp4": lambda file: encode(file, frames(samples.COUNT)),
        "walk.tum": lambda file: put(file, samples.tum_rows(samples.walk(seed=1))),
        "base/model.safetensors": change_weights,
    }
    for name, change in changes.items():
        original = (tmp_path / name).read_bytes()
        change(tmp_path / name)
        for words in (RUN, f"{RUN} --resume_from_checkpoint true"):
            assert command(words) == 1
            assert f"whose {'starting model' if 'base' in name else 'data'} has changed" in capsys.readouterr().err
        (tmp_path / name).write_bytes(original)
    assert contents(Path("run")) == finished
    shutil.copytree(tmp_path, "moved", ignore=shutil.ignore_patterns("run", "base", "moved"))
    assert command(f"{RUN} --datasets moved/m.jsonl --max_steps 2 --resume_from_checkpoint true") == 0
    assert Path("run/checkpoint-2").is_dir()


def test_another_runs_checkpoint_does_not_open_a_finished_folder(finished, capsys):
    shutil.copytree("run/checkpoint-1", "other/checkpoint-1")
    assert command(f"{RUN} --max_steps 2 --resume_from_checkpoint other/checkpoint-1") == 1
    assert "other settings" in capsys.readouterr().err
    assert contents(Path("run")) == finished


def test_a_run_from_an_earlier_release_resumes_when_asked_to(finished, capsys):
    os.remove("run/run.json")
    assert command(RUN) == 1
    assert "add --resume_from_checkpoint true" in capsys.readouterr().err
    assert command(f"{RUN} --resume_from_checkpoint true") == 0


def test_cached_features_belong_to_pixels_and_not_to_names():
    """The two rooms have one name, and other frames at the same indices."""
    rooms = [{"rooms": {"count": 1, "size_hw": size_hw}} for size_hw in ([72, 72], [72, 128])]
    settings = {"model_name_or_path": "nano", "datasets": rooms, "freeze": ["vision", "projector"], "jitter": 0}
    settings |= {"interleave_ratio": 0, "max_steps": 4, "output_dir": "run", "save_strategy": "no", "optim": "sgd"}
    cached, plain = (trained(settings | {"feature_cache_gb": size, "learning_rate": 0.1}) for size in (1, 0))
    assert len(cached.feature_cache.features) == 2 * cached.processing_class.num_frames
    torch.testing.assert_close(cached.model.state_dict(), plain.model.state_dict())
