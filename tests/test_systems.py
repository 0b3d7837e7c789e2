"""What differs on Windows and macOS, imitated here, and the estimate of a run's memory."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from test_training import manifest, settings, trained  # noqa: F401

from cambrian_p import CambrianP, CambrianPTrainer, CambrianPTrainingConfig, export_model
from cambrian_p.cli import main
from cambrian_p.inference.sizes import Sizes, empty_model
from cambrian_p.recipes.inspection import largest_batch, sample_prompts
from cambrian_p.recipes.training.memory import Setup, peak_bytes
from cambrian_p.recipes.training.models import training_config


@pytest.fixture
def as_on_windows(monkeypatch):
    """There, nothing can be renamed onto a folder, and Python 3.11 has no `Path.is_mount`."""

    def strictly(move):
        def moved(source, target):
            if Path(target).is_dir():
                raise PermissionError(5, "Access is denied")
            return move(source, target)

        return moved

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, strictly(getattr(Path, name)))
    monkeypatch.setattr(Path, "is_mount", pytest.fail)


def test_an_export_takes_the_place_of_an_empty_folder(as_on_windows, tmp_path):
    (tmp_path / "out").mkdir()
    export_model("nano", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert CambrianP.from_pretrained(tmp_path / "out").model.config.gives_poses


def test_a_finished_export_that_cannot_be_moved_is_kept(tmp_path, monkeypatch):
    def refuse(source, target):
        raise PermissionError(32, "The file is being used by another process")

    monkeypatch.setattr(Path, "rename", refuse)
    with pytest.raises(OSError, match="is whole, but cannot become"):
        export_model("nano", tmp_path / "out")
    assert CambrianP.from_pretrained(tmp_path / "out.unfinished/content").model.config.gives_poses


def test_workers_that_are_spawned_read_the_same_rows(settings):  # noqa: F811
    values = settings(per_device_train_batch_size=9)
    spawned = trained(values | {"dataloader_num_workers": 1, "dataloader_multiprocessing_context": "spawn"})
    torch.testing.assert_close(spawned.model.state_dict(), trained(values).model.state_dict())


def measured_peak(trainer):
    """The most that torch's allocator held, with the weights."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        trainer.train()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    held = torch.tensor([event.nbytes() for event in events if event.name() == "[memory]"]).cumsum(0)
    return int(held.max()) + sum(weight.nbytes for weight in trainer.model.parameters())


@pytest.mark.parametrize(
    "changes",
    [{}, {"activation_checkpointing": False}, {"from_scratch": {"width": 512}}, {"freeze": ["vision", "language"]}],
    ids=str,
)
@pytest.mark.slow
def test_the_estimate_of_memory_is_near_a_measured_run(tmp_path, changes):
    values = {"from_scratch": {}, "datasets": [{"rooms": {"count": 8, "size_hw": [72, 72]}}], "num_frames": 16}
    values |= {
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "max_steps": 2,
        "interleave_ratio": 0,
    }
    args = CambrianPTrainingConfig(str(tmp_path), save_strategy="no", feature_cache_gb=0, **values | changes)
    trainer, config = CambrianPTrainer(args=args), training_config(args)
    sizes = Sizes.of(config, trainer.processing_class)
    batch = largest_batch(sample_prompts(trainer.epochs, trainer.examples)[0], sizes, args)
    setup = replace(Setup(), compute_bytes=4, on_gpu=False)
    assert peak_bytes(empty_model(config), sizes, args, batch, setup) == pytest.approx(measured_peak(trainer), rel=0.2)


def test_a_dry_run_estimates_memory_without_the_weights(checkpoints, manifest, tmp_path, capsys):  # noqa: F811
    folder = shutil.copytree(
        checkpoints["qwen3_vl"], tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors")
    )
    config = json.loads((folder / "config.json").read_text())
    config["vlm_config"]["text_config"] |= {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36}
    (folder / "config.json").write_text(json.dumps(config))
    weights_gb = 2 * 36 * 3 * 4096 * 12288 / 1e9

    def estimate(*more):
        words = ["train", "qwen3-vl-lora", "--dry-run", f"--model_name_or_path={folder}", f"--datasets={manifest}"]
        assert main([*words, "--frame_size=32", *more]) == 0
        return {name: float(size) for size, name in re.findall(r"([\d.]+) GB  (.*)", capsys.readouterr().out)}

    lora, qlora, full = estimate(), estimate("--load_in_4bit"), estimate("--use_peft=false")
    assert weights_gb < lora["one GPU"] < 1.3 * weights_gb
    assert qlora["one GPU"] < 0.5 * weights_gb
    assert 8 * weights_gb < full["one GPU"] < full["each of 8 GPUs, ddp"]
    assert weights_gb < full["each of 8 GPUs, fsdp2"] < full["each of 8 GPUs, zero2"] < 3 * weights_gb
