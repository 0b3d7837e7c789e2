"""The trainer: what it learns, and that the way a run is split up or interrupted changes nothing."""

import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from safetensors.torch import load_file
from transformers import AutoModel, AutoProcessor

import samples
from cambrian_p import CambrianP, CambrianPTrainer, CambrianPTrainingConfig
from cambrian_p.cli import main
from cambrian_p.recipes.settings import LAUNCHER_FILES, read_recipe, recipe_names
from cambrian_p.recipes.training.parameter_groups import part_of
from samples import QA, put
from tiny import FAMILIES, VIDEO

RATES = ("learning_rate", "vision_learning_rate", "pose_learning_rate")
# One step of plain gradient descent at rate 1, so that the change in the weights is the gradient.
GRADIENT_STEP = dict.fromkeys(RATES, 1.0) | {"optim": "sgd", "max_grad_norm": 0, "lr_scheduler_type": "constant"}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return samples.mixed_manifest(tmp_path_factory.mktemp("data"))


@pytest.fixture
def settings(checkpoints, manifest, tmp_path):
    def make(family="smolvlm", **changes):
        base = {"model_name_or_path": str(checkpoints[family]), "datasets": [str(manifest)], "max_steps": 1}
        return (
            base
            | {"output_dir": str(tmp_path / "run"), "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
            | changes
        )

    return make


def trained(values, **kwargs):
    trainer = CambrianPTrainer(args=CambrianPTrainingConfig(**values), **kwargs)
    trainer.train()
    return trainer


def launch(config, *arguments, num_processes=2):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [
        "--config_file",
        LAUNCHER_FILES / f"{config}.yaml",
        f"--num_processes={num_processes}",
        f"--main_process_port={port}",
    ]
    command = [sys.executable, "-m", "accelerate.commands.launch", *options, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, "\n".join(re.findall(r"\[rank0].*", result.stderr)) or result.stderr[-3000:]
    return result.stdout + result.stderr


def same_weights(first, second, tolerance):
    torch.testing.assert_close(first, second, atol=tolerance, rtol=tolerance)


def test_gradients_do_not_depend_on_accumulation_or_checkpointing(settings, family):
    common = settings(family, **GRADIENT_STEP, interleave_ratio=0.7)  # eight rows, of every kind
    whole = trained(common | {"per_device_train_batch_size": 8, "activation_checkpointing": False})
    split = trained(common | {"gradient_accumulation_steps": 8})
    same_weights(split.model.state_dict(), whole.model.state_dict(), 2e-5)

    start = AutoModel.from_pretrained(common["model_name_or_path"]).state_dict()
    moved = {
        part_of(k, whole.model.backbone)
        for k, v in whole.model.state_dict().items()
        if (v - start[k]).abs().max() > 1e-3
    }
    assert moved == {"language", "projector", "vision", "pose"}


KILLED = """
import os, signal
from cambrian_p.recipes import train

class Trainer(train.CambrianPTrainer):
    def _save_optimizer_and_scheduler(self, folder):
        if self.state.global_step == 6:  # halfway through writing the second checkpoint
            os.kill(os.getpid(), signal.SIGKILL)
        super()._save_optimizer_and_scheduler(folder)

train.CambrianPTrainer = Trainer
train.main()
"""


@pytest.mark.parametrize("use_peft", [False, True])
def test_a_killed_run_resumes_to_the_same_weights(settings, tmp_path, use_peft, capsys):
    values = settings(max_steps=8, gradient_accumulation_steps=2, save_strategy="steps", save_steps=3, logging_steps=1)
    recipe = str(put(tmp_path / "recipe.yaml", json.dumps(values | {"use_peft": use_peft, "lora_dropout": 0.1})))
    assert subprocess.run([sys.executable, "-c", KILLED, "--config", recipe]).returncode == -signal.SIGKILL
    assert main(["train", recipe]) == 0
    assert capsys.readouterr().out.count("'grad_norm'") == 5
    assert main(["train", recipe, "--output_dir", str(tmp_path / "unbroken"), "--dataloader_num_workers", "1"]) == 0
    name = "adapter_model.safetensors" if use_peft else "model.safetensors"
    same_weights(load_file(tmp_path / "run" / name), load_file(tmp_path / "unbroken" / name), 0)

    assert main(["train", recipe, "--num_frames", "2"]) == 1
    assert "holds a run with other settings" in capsys.readouterr().err


@pytest.mark.parametrize("start", [*FAMILIES, "nano"])
def test_resuming_restores_the_weights_of_every_kind_of_model(settings, backbones, start, tmp_path):
    values = settings(max_steps=4, save_strategy="steps", save_steps=2, num_frames=2)
    if start == "nano":
        values |= {"model_name_or_path": None, "from_scratch": {"width": 64, "layers": 1}, "muon": True}
        values |= {"datasets": [{"rooms": {"count": 4, "size_hw": [72, 72]}}], "motion_loss_weight": 1}
    else:
        values["model_name_or_path"] = str(backbones[start])
    unbroken, resumed = trained(values), CambrianPTrainer(args=CambrianPTrainingConfig(**values))
    resumed.train(resume_from_checkpoint=str(tmp_path / "run/checkpoint-2"))
    same_weights(resumed.model.state_dict(), unbroken.model.state_dict(), 0)


@pytest.mark.parametrize(("family", "load_in_4bit"), [*((family, False) for family in FAMILIES), ("qwen2_5_vl", True)])
@pytest.mark.every_family
def test_a_lora_folder_loads_by_name_with_its_head(settings, backbones, family, load_in_4bit):
    values = settings(model_name_or_path=str(backbones[family]), use_peft=True, load_in_4bit=load_in_4bit, num_frames=3)
    trainer = trained(values | dict.fromkeys(RATES, 1e-2) | {"max_steps": 2, "per_device_train_batch_size": 9})
    trainer.save_model()
    model, processor = (auto.from_pretrained(values["output_dir"]) for auto in (AutoModel, AutoProcessor))
    inputs = processor(text="Where?", videos=VIDEO)
    with torch.no_grad():
        loaded = model(**inputs)
    assert (len(loaded.poses[0]), loaded.is_metric) == (3, True)
    same_weights(model.camera_tokens.weight, trainer.pose_model.camera_tokens.weight, 0)
    same_weights(model.pose_head.output.state_dict(), trainer.pose_model.pose_head.output.state_dict(), 0)
    if not load_in_4bit:  # the adapter is merged into the stored weights, not the rounded ones
        live = trainer.model.eval()(**inputs)
        same_weights((loaded.logits, loaded.poses), (live.logits, live.poses), 1e-3)


def test_a_peft_config_of_ones_own_trains_the_head_too(settings):
    adapters = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
    values = settings(per_device_train_batch_size=9, pose_learning_rate=1e-2)
    trained(values, peft_config=adapters).save_model()
    before, after = (AutoModel.from_pretrained(values[key]).pose_head for key in ("model_name_or_path", "output_dir"))
    assert (after.output.fc2.weight - before.output.fc2.weight).abs().max() > 5e-3


def test_cached_features_train_the_same_weights(settings, family):
    values = settings(
        family, freeze=["vision", "projector"], augmentation=False, max_steps=12, optim="sgd", learning_rate=0.01
    )
    cached, plain = trained(values), trained(values | {"feature_cache_gb": 0})
    assert cached.feature_cache.features
    same_weights(cached.model.state_dict(), plain.model.state_dict(), 1e-5)


def test_parts_have_the_papers_rates_and_can_be_frozen(settings, family):
    trainer = CambrianPTrainer(args=CambrianPTrainingConfig(**settings(family)))
    names = {parameter: name for name, parameter in trainer.model.named_parameters()}
    groups = trainer.create_optimizer().param_groups
    rates = {(part_of(names[p], trainer.model.backbone), group["lr"]) for group in groups for p in group["params"]}
    assert rates == {("language", 1e-5), ("projector", 1e-5), ("vision", 2e-6), ("pose", 1e-4)}

    frozen = CambrianPTrainer(args=CambrianPTrainingConfig(**settings(family, freeze=["vision", "language"]))).model
    assert {part_of(k, frozen.backbone) for k, v in frozen.named_parameters() if v.requires_grad} == {
        "projector",
        "pose",
    }


@pytest.mark.slow
def test_the_loop_fits_a_clip_and_logs_its_errors(settings, backbones, manifest, monkeypatch):
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", pytest.fail)
    monkeypatch.delenv("CI", raising=False)
    row = {"video": str(VIDEO), "poses": str(manifest.parent / "walk.tum"), "is_metric": True, "messages": QA}
    values = settings(model_name_or_path=str(backbones["smolvlm"]), datasets=[], num_frames=5, interleave_ratio=0)
    values |= dict.fromkeys(RATES, 3e-3) | {"max_steps": 150, "logging_steps": 25, "activation_checkpointing": False}
    trainer = trained(values, train_dataset=Dataset.from_list([row]), eval_dataset=Dataset.from_list([row]))
    logged, figures = trainer.state.log_history[-2], trainer.evaluate()
    assert logged["rotation_error_deg"] < 0.3 * logged["no_motion_error_deg"]
    assert logged["frames_per_second"] > 0
    assert figures["eval_ate"] < 0.1

    result = CambrianP(trainer.model, trainer.processing_class).ask(VIDEO, QA[0]["content"], poses=True, refine=False)
    truth = samples.W2C[0] @ samples.C2W[result.trajectory.frame_indices]
    assert result[0] == "Left."
    np.testing.assert_allclose(result.trajectory.world_from_camera, truth, atol=0.15)


def test_the_no_pose_control_has_no_head(settings, backbones):
    trainer = trained(settings(model_name_or_path=str(backbones["smolvlm"]), pose_loss_weight=0, max_steps=4))
    assert (len(trainer.epochs), trainer.model.config.has_pose_head, trainer.processing_class.camera_tokens) == (
        4,
        False,
        False,
    )


def test_a_pose_weight_without_posed_rows_is_refused(settings, tmp_path):
    manifest = put(tmp_path / "qa.jsonl", [{"video": str(VIDEO), "messages": QA}])
    with pytest.raises(ValueError, match=r"no posed rows.*1 QA-only"):
        trained(settings(datasets=[str(manifest)]))


def test_unreadable_rows_are_named_and_capped(settings, manifest, capsys):
    long = {"messages": [QA[0], {"role": "assistant", "content": "word " * 2000}]}
    extra = put(manifest.parent / "extra.jsonl", [{"video": "absent.mp4", "messages": QA}, long, {"video": 3}])
    values = settings(datasets=[str(manifest), str(extra)], max_length=1000, per_device_train_batch_size=11)
    assert len(trained(values).skipped) == 3
    messages = capsys.readouterr().err
    for expected in (
        "line 1: ",
        "absent.mp4",
        "line 2: The prompt needs",
        "line 3: 3 should be a path",
        "Rows: 1 joint",
    ):
        assert expected in messages
    with pytest.raises(ValueError, match=r"3 rows are unreadable \(max_bad_rows is 2\)"):
        trained(values | {"max_bad_rows": 2})


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("workspace")
    samples.published_data(root / "data")
    samples.mixed_manifest(root)
    return root


def takes_steps_from_scratch(name, folder):
    small = {"output_dir": folder, "max_steps": 3, "datasets.0.rooms.count": 4, "per_device_train_batch_size": 2}
    small |= {"lr_scheduler_type": "constant", "lr_scheduler_kwargs": "{}", "depth_loss_weight": 1, "logging_steps": 3}
    assert main(["--traceback", "train", name, *(f"--{key}={value}" for key, value in small.items())]) == 0
    model = CambrianP.from_pretrained(folder).model
    assert model.config.trained_spacing == pytest.approx(0.2)
    assert model.language_model.layers[0].mlp.down_proj.weight.any()  # it starts at zero
    assert json.loads((folder / "trainer_state.json").read_text())["log_history"][0]["depth_loss"] > 0


@pytest.mark.slow
def test_a_built_in_recipe_runs_on_two_processes(backbones, manifest, tmp_path):
    small = {
        "model_name_or_path": backbones["qwen3_vl"],
        "datasets": manifest,
        "output_dir": tmp_path,
        "frame_size": 32,
    }
    small |= {"num_frames": 2, "dataloader_num_workers": 0, "gradient_accumulation_steps": 1}
    launch(
        "ddp", "-m", "cambrian_p.recipes.train", "--config", "qwen3-vl-lora", *(f"--{k}={v}" for k, v in small.items())
    )
    assert json.loads((tmp_path / "trainer_state.json").read_text())["global_step"] == 5  # nine rows, two at a time
    assert len(CambrianP.from_pretrained(tmp_path).poses(VIDEO, 2, refine=False)) > 1


@pytest.mark.parametrize("name", recipe_names())
def test_every_recipe_takes_real_steps(name, backbones, workspace, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(workspace)
    if (base := read_recipe(name).get("model_name_or_path")) is None:
        return takes_steps_from_scratch(name, tmp_path)
    families = {"Cambrian-S": "siglip_qwen", "Qwen2.5": "qwen2_5_vl", "Qwen3-VL": "qwen3_vl", "SmolVLM": "smolvlm"}
    families |= {"Qwen3.5": "qwen3_5", "InternVL": "internvl"}
    backbone = next(backbones[family] for word, family in families.items() if word in base)
    small = {"model_name_or_path": backbone, "output_dir": tmp_path, "num_frames": 2, "dataloader_num_workers": 0}
    small |= {"model_settings.pose_hidden_size": 32, "max_steps": 2, "warmup_steps": 0, "max_bad_rows": 0}
    small |= {"frame_size": 32} if "Qwen" in base else {"gradient_accumulation_steps": 4}
    arguments = ["train", name, *(f"--{key}={value}" for key, value in small.items())]
    assert main(["--traceback", *arguments, "--dry-run"]) == 0
    assert "Sequence lengths" in capsys.readouterr().out
    assert not any(Path(tmp_path).iterdir())

    assert main(["--traceback", *arguments]) == 0
    start, end = (CambrianP.from_pretrained(path).model for path in (backbone, tmp_path))
    assert end.config.pose_head_trained == (name != "no-pose-7b")
    assert not torch.equal(*(model.language_model.layers[0].mlp.up_proj.weight for model in (start, end)))
