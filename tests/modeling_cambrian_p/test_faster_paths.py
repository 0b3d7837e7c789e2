"""Kernels, quantised weights and compilation give the results of the plain path."""

import copy
import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import CompileConfig, SiglipVisionConfig
from transformers.models.siglip.modeling_siglip import SiglipMLP

from cambrian_p import CambrianP
from cambrian_p.eval.pose_metrics import no_motion, rotation_error_deg
from cambrian_p.modeling_cambrian_p.kernels.cpu_layers import use_cpu_layers
from cambrian_p.modeling_cambrian_p.kernels.int8 import Int8Linear
from cambrian_p.processing.datasets.rooms.room import Room
from tiny import VIDEO, tokenise, user


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("rows", [0, 1, 40])
@pytest.mark.parametrize("lora", [False, True])
def test_cpu_layers_equal_the_stock_ones(dtype, tolerance, rows, lora):
    torch.manual_seed(0)
    stock = SiglipMLP(SiglipVisionConfig(hidden_size=384, intermediate_size=512)).to(dtype)
    use_cpu_layers(ours := copy.deepcopy(stock))
    states, results = torch.randn(1, 384, rows, dtype=dtype).mT, []
    for layer in (ours, stock):
        if lora:
            torch.manual_seed(1)
            layer = get_peft_model(layer, LoraConfig(target_modules=["fc1"], init_lora_weights=False))
        with torch.inference_mode():
            output = layer(states)
        learned = {name: value for name, value in layer.named_parameters() if value.requires_grad}
        results.append([list(learned), output, *torch.autograd.grad(layer(states).sum(), list(learned.values()))])
    assert results[0].pop(0) == results[1].pop(0)
    assert all(
        (found - expected).norm() <= tolerance * expected.norm() for found, expected in zip(*results, strict=True)
    )
    assert torch.backends.mkldnn.enabled


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 5, 9, 200])
def test_int8_rounds_only_the_weights_even_beside_a_huge_activation(rows, dtype):
    torch.manual_seed(0)
    linear, states = torch.nn.Linear(256, 64).requires_grad_(False), torch.randn(1, rows, 256)
    linear.weight[:, 0], states[..., 0] = 0, 300
    exact = linear(states)
    assert 0 < (Int8Linear(linear.to(dtype))(states.to(dtype)) - exact).norm() < 0.01 * exact.norm()


@pytest.mark.parametrize(("quantize", "share"), [("int8", 0.02), ("4bit", 0.2)])
def test_quantised_nano_stays_near_its_own_poses(quantize, share):
    models, room = [CambrianP.from_pretrained("nano", quantize=one) for one in (None, quantize)], Room("test", 3)
    exact, rounded = (model.poses(room, refine=False).world_from_camera for model in models)
    assert 0 < rotation_error_deg(exact, rounded) < share * rotation_error_deg(exact, no_motion(exact))


def test_int8_answers_in_every_family_and_is_not_saved(checkpoints, family, tmp_path):
    model = CambrianP.from_pretrained(checkpoints[family], device="cpu", quantize="int8")
    assert len(model.ask(VIDEO, ["Why?", "How?"], max_new_tokens=2, poses=True, refine=False).trajectory) > 1
    with pytest.raises(ValueError, match="for running only"):
        model.model.save_pretrained(tmp_path)


def test_a_compiled_tower_gives_the_same_poses(checkpoints):
    plain, compiled = (CambrianP.from_pretrained(checkpoints["siglip_qwen"], compile=on) for on in (False, True))
    graphs = []
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):  # no C++ compiler
        path = compiled.poses(VIDEO, refine=False).world_from_camera
    assert graphs
    np.testing.assert_allclose(path, plain.poses(VIDEO, refine=False).world_from_camera, atol=1e-5)


def test_decoding_with_a_static_cache_is_one_graph_with_the_same_results(checkpoints, family):
    pair = CambrianP.from_pretrained(checkpoints[family], device="cpu")
    inputs = tokenise(pair.processor, user(VIDEO, "Why?")) | {
        "max_new_tokens": 4,
        "output_poses": True,
        "do_sample": False,
    }
    graphs = []
    torch.compiler.reset()
    config = CompileConfig(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph, mode=None)
    config._compile_all_devices = True  # by default only on a GPU
    growing = pair.model.generate(**inputs)
    static = pair.model.generate(**inputs, cache_implementation="static", compile_config=config)
    assert len(graphs) == (2 if "gemma" in family else 1)  # as in stock Gemma, whose sliding window counts in Python
    torch.testing.assert_close((static.sequences, static.poses), (growing.sequences, growing.poses))


def test_the_gpu_benchmark_runs_at_a_tiny_size(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.chdir(tmp_path)
    workload = importlib.import_module("workload")
    for name in ("inference", "lora-2"):
        workload.jobs(shape := workload.SHAPES["tiny"])[name](shape)
    table = capsys.readouterr().out
    assert all(job in table for job in ("poses, offline", "poses, streamed", "a LoRA step on 2 frames"))
