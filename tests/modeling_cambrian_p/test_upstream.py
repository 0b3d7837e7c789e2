"""What we rely on in transformers, TRL and torch, beyond their documented interfaces, still exists."""

import ast
import inspect
import textwrap

import pytest
import torch
from transformers import AutoModel

from cambrian_p import CambrianP, CambrianPConfig, CambrianPProcessor, CambrianPTrainer, CambrianPTrainingConfig
from cambrian_p import CambrianPForConditionalGeneration as Model
from cambrian_p.inference import prefix
from cambrian_p.modeling_cambrian_p.kernels import torch_private
from cambrian_p.modeling_cambrian_p.kernels.cpu_layers import CpuLinear
from cambrian_p.modeling_cambrian_p.kernels.int8 import Int8Linear
from tiny import VIDEO, frames, image, tokenise, user

# If upstream renamed one of these, ours would silently never be called.
OVERRIDDEN = {
    Model: """_init_weights device enable_input_require_grads get_input_embeddings set_input_embeddings generate
        prepare_inputs_for_generation _update_model_kwargs_for_generation _expand_inputs_for_generation forward
        _get_logits_processor from_pretrained save_pretrained _get_files_timestamps""",
    CambrianPConfig: "__post_init__ get_text_config get_config_dict",
    CambrianPProcessor: """from_pretrained save_pretrained to_dict model_input_names apply_chat_template __call__
        _get_files_timestamps""",
    CambrianPTrainingConfig: "__post_init__ n_gpu",
    CambrianPTrainer: """_send_telemetry create_optimizer get_train_dataloader get_resumed_dataloader train _run_epoch
        get_batch_samples _prepare_input compute_loss evaluate log floating_point_ops _load_optimizer_and_scheduler
        _issue_warnings_after_load _save""",
    Int8Linear: "forward _save_to_state_dict",
}


def methods(cls, ours):
    bases = [base for base in cls.__mro__ if base.__module__.startswith("cambrian_p.") == ours]
    is_method = (classmethod, property, type(methods))
    return {name for base in bases for name, value in vars(base).items() if isinstance(value, is_method) or not ours}


@pytest.mark.parametrize("cls", OVERRIDDEN, ids=lambda cls: cls.__name__)
def test_we_override_exactly_the_listed_methods(cls):
    both = methods(cls, ours=True) & methods(cls, ours=False)
    assert {name for name in both if not name.endswith("__") or name in OVERRIDDEN[cls]} == set(OVERRIDDEN[cls].split())


@pytest.mark.parametrize(("code", "owner"), [(prefix, Model), (Model, Model), (CambrianPTrainer, CambrianPTrainer)])
def test_every_private_method_that_we_call_exists(code, owner):
    calls = [
        node.func for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))) if type(node) is ast.Call
    ]
    receivers = ("model", "self.model") if code is prefix else ("self", "super()")
    names = {call.attr for call in calls if type(call) is ast.Attribute and ast.unparse(call.value) in receivers}
    private = {name for name in names if name.startswith("_")}
    assert private
    assert [name for name in private if not hasattr(owner, name)] == []


def test_the_installed_torch_has_the_private_kernels():
    assert all(hasattr(torch.cpu, f"_is_{name}_supported") for name in ("avx512_bf16", "vnni"))
    assert all(hasattr(torch, name) for name in ("_int_mm", "_weight_int8pack_mm"))
    assert hasattr(torch.ops.mkldnn, "_linear_pointwise")


@torch.no_grad()
def test_without_the_private_kernels_the_results_are_the_same(monkeypatch):
    torch.manual_seed(0)
    linear, rows, whole = CpuLinear(64, 32), torch.randn(9, 64), torch.randint(-127, 127, (32, 32), dtype=torch.int8)

    def results():
        return linear(rows, gelu=True), Int8Linear(linear)(rows[:1]), torch_private.int8_matmul(whole, whole)

    monkeypatch.delattr(torch.cpu, "_is_vnni_supported")
    expected = results()
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    for name in ("_int_mm", "_weight_int8pack_mm"):
        monkeypatch.delattr(torch, name)
    assert not torch_private.has_fast_int8()
    torch.testing.assert_close(results(), expected)


def test_model_input_names_are_all_that_the_processor_gives(checkpoints, family):
    processor = CambrianPProcessor.from_pretrained(checkpoints[family])
    inputs = tokenise(processor, user(VIDEO, image(frames(1)[0]), "Where?"))
    assert sorted(processor.model_input_names) == sorted(inputs)
    assert AutoModel.from_pretrained(checkpoints[family])(**inputs).poses


def test_inference_sets_no_flag_of_the_whole_process(checkpoints, monkeypatch):
    monkeypatch.setattr(vars(type(torch.backends.mkldnn))["enabled"], "setter", pytest.fail)
    monkeypatch.setattr("cambrian_p.modeling_cambrian_p.kernels.cpu_layers.MIN_WEIGHTS", 0)
    assert CambrianP.from_pretrained(checkpoints["smolvlm"], device="cpu").ask(VIDEO, "Where?", max_new_tokens=3)
