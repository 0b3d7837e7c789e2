"""On a real CUDA GPU: results equal the CPU's, and offloading, quantising and running out of memory work."""

import json
import os
import re

import numpy as np
import pytest
import torch
from test_devices import QUESTIONS, device_map, every_entry
from test_launchers import DEEPSPEED
from test_training import GRADIENT_STEP, RATES, launch, trained
from transformers import AutoModel

import samples
from cambrian_p import CambrianP
from cambrian_p.cli import main
from samples import put
from tiny import VIDEO, frames

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def full_float32(monkeypatch):
    """By default cuDNN rounds a convolution's float32 inputs to 10 bits, which a CPU does not."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def recipe(checkpoints, tmp_path):
    def make(family, **changes):
        values = {"model_name_or_path": str(checkpoints[family]), "output_dir": str(tmp_path / "run")}
        values |= {"datasets": [str(manifest)], "eval_datasets": [str(manifest)], "num_frames": 3}
        return values | {"max_steps": 2, "save_strategy": "no", "disable_tqdm": True} | changes

    manifest = samples.mixed_manifest(tmp_path)
    return make


@pytest.mark.parametrize("offloads", [False, True], ids=["whole", "offloaded"])
def test_every_entry_gives_the_cpus_results(checkpoints, family, offloads):
    folder = checkpoints[family]
    answers, numbers = every_entry(CambrianP.from_pretrained(folder, "float32", "cpu"))
    options = {"device_map": device_map(folder, 0, "cpu")} if offloads else {}
    on_gpu = CambrianP.from_pretrained(folder, "float32", **options)
    assert on_gpu.model.device.type == "cuda"
    found = every_entry(on_gpu)
    assert found[0] == answers
    np.testing.assert_allclose(found[1], numbers, atol=2e-4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_keeps_a_trained_models_path_and_answers(dtype):
    question = "Which way did the camera turn?"
    expected, found = (
        CambrianP.from_pretrained("nano", *where).ask(VIDEO, question, poses=True, refine=False)
        for where in (("float32", "cpu"), (dtype, "cuda"))
    )
    assert found.answers == expected.answers
    np.testing.assert_allclose(found.trajectory.world_from_camera, expected.trajectory.world_from_camera, atol=0.05)


@pytest.mark.parametrize("quantize", ["int8", "4bit"])
def test_quantised_models_answer_and_stream(checkpoints, family, quantize):
    pytest.importorskip("bitsandbytes")
    both = CambrianP.from_pretrained(checkpoints[family], "bfloat16", quantize=quantize)
    assert both.model.is_quantized
    answers, numbers = every_entry(both)
    assert len(answers[0]) == len(QUESTIONS)
    assert np.isfinite(numbers).all()


def test_after_running_out_of_memory_the_advised_frames_fit(checkpoints):
    both = CambrianP.from_pretrained(checkpoints["siglip_qwen"])
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 150e6) / total)
    try:
        count = 64
        with pytest.raises(MemoryError, match="with 64 frames") as refusal:
            both.ask(frames(64), "Where?", count, 1)
        count = int(re.search(r"about (\d+) should fit", str(refusal.value))[1])
        del refusal
        assert len(both.ask(frames(64), "Where?", count, 1).frame_indices) == count
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_step_gives_the_cpus_update(recipe, family):
    values = recipe(family, **GRADIENT_STEP, bf16=False, per_device_train_batch_size=4)
    values |= dict.fromkeys(RATES, 0.01)
    on_cpu, on_gpu = (trained(values | {"use_cpu": use_cpu}).model for use_cpu in (True, False))
    assert on_gpu.device.type == "cuda"
    torch.testing.assert_close(on_gpu.state_dict(), on_cpu.state_dict(), atol=5e-6, rtol=0, check_device=False)


def assert_poses_moved(values):
    before, after = (
        CambrianP.from_pretrained(values[key]).poses(VIDEO, refine=False)
        for key in ("model_name_or_path", "output_dir")
    )
    assert 1e-3 < np.abs(after.positions - before.positions).max() < 100


@pytest.mark.parametrize(
    "changes",
    [{}, {"fp16": True, "max_steps": 16}, {"use_peft": True}, {"load_in_4bit": True}],
    ids=["bfloat16", "float16", "lora", "qlora"],
)
def test_mixed_precision_trains_from_the_command_line(recipe, family, changes, tmp_path):
    """Float16 skips its first steps, until the loss's scale has settled."""
    if "load_in_4bit" in changes:
        pytest.importorskip("bitsandbytes")
    values = recipe(family, pose_learning_rate=1e-2, **changes)
    assert main(["train", str(put(tmp_path / "recipe.yaml", json.dumps(values)))]) == 0
    assert_poses_moved(values)


@pytest.mark.parametrize("config", ["ddp", "fsdp2", "zero2", "zero3"])
def test_every_launcher_trains_and_saves_on_all_gpus(recipe, tmp_path, config, monkeypatch):
    if config.startswith("zero"):
        monkeypatch.setenv("PYTHONPATH", str(DEEPSPEED), prepend=os.pathsep)
    values = recipe("qwen3_vl", max_steps=4, pose_learning_rate=1e-2)
    file = put(tmp_path / "recipe.yaml", json.dumps(values))
    launch(config, "-m", "cambrian_p.recipes.train", "--config", file, num_processes=torch.cuda.device_count())
    assert_poses_moved(values)
    assert AutoModel.from_pretrained(values["output_dir"]).config.is_metric
