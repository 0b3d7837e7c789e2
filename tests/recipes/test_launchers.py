"""Under each shipped launcher file, two processes learn what one does, and they validate, save and resume."""

import json
import os
from pathlib import Path

import pytest
import torch
from test_training import GRADIENT_STEP, RATES, launch
from transformers import AutoModel

import samples
from cambrian_p.inference.defaults import NANO
from cambrian_p.recipes.train import train
from samples import QA, put
from tiny import FAMILIES, save_with_head

WRAPPERS = {"ddp": "DistributedDataParallel", "fsdp2": "FSDP", "zero2": "DeepSpeedEngine", "zero3": "DeepSpeedEngine"}
DEEPSPEED = Path(__file__).parents[2] / ".venv" / "deepspeed"  # kept apart, or every test would import it
# Seven rows, four a step. Ranks get different kinds of row, and in the second step one has a batch without any.
COMMON = GRADIENT_STEP | dict.fromkeys(RATES, 0.01) | {"max_steps": 2, "gradient_accumulation_steps": 2}
COMMON |= {"interleave_ratio": 0, "num_frames": 3, "bf16": False, "save_strategy": "no", "disable_tqdm": True}
COMMON |= {"eval_strategy": "steps", "eval_steps": 2}
USUAL = ("nano", "smolvlm", "lora")  # nano is of the released family
REFUSED = ("zero3", "qwen3_vl_moe")
RESUMABLE = {"optim": "adamw_torch", "save_strategy": "steps", "save_steps": 1, "bf16": True}


@pytest.fixture(scope="module")
def recipes(checkpoints, backbones, tmp_path_factory, request):
    manifest = samples.mixed_manifest(tmp_path_factory.mktemp("data"))
    put(manifest, manifest.read_text() + json.dumps({"image": "still.png", "messages": QA}))
    changes = {family: {"model_name_or_path": str(checkpoints[family])} for family in FAMILIES}
    changes["nano"] = {"model_name_or_path": str(NANO)}
    heads = {"has_depth_head": True, "has_motion_probe": True}
    changes["smolvlm"] = {
        "model_name_or_path": str(save_with_head(backbones["smolvlm"], manifest.parent / "m", **heads))
    }
    changes["smolvlm"] |= {"depth_loss_weight": 1, "motion_loss_weight": 1}
    changes["lora"] = changes["qwen3_vl"] | {"use_peft": True}
    changes["new heads"] = {"model_name_or_path": str(backbones["smolvlm"]), "depth_loss_weight": 1} | RESUMABLE
    data = {"datasets": [str(manifest)], "eval_datasets": [str(manifest)]}
    names = changes if request.config.getoption("--slow") else (*USUAL, "new heads")
    return {name: COMMON | data | changes[name] for name in names}


def written(folder, name, values):
    return put(folder / f"{name}.yaml", json.dumps(values | {"output_dir": str(folder / name)}))


@pytest.fixture(scope="module")
def alone(recipes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for name, values in recipes.items():
        if not values["bf16"]:
            train(str(written(folder, name, values | {"per_device_train_batch_size": 2})), [])
    return folder


@pytest.fixture(
    scope="module",
    params=["fsdp2", "zero3", *(pytest.param(name, marks=pytest.mark.slow) for name in ("ddp", "zero2"))],
)
def launched(request, recipes, tmp_path_factory):
    """One launch runs every recipe, since starting takes longer than they do."""
    folder = tmp_path_factory.mktemp(request.param, numbered=False)
    resumed = recipes["new heads"] | {"resume_from_checkpoint": str(folder / "new heads/checkpoint-1")}
    runs = {name: values for name, values in recipes.items() if (request.param, name) != REFUSED}
    files = [written(folder, name, values) for name, values in (runs | {"resumed": resumed}).items()]
    with pytest.MonkeyPatch.context() as patch:
        if request.param.startswith("zero"):
            patch.setenv("PYTHONPATH", str(DEEPSPEED), prepend=os.pathsep)
        launch(request.param, Path(__file__).parents[1] / "on_gloo.py", *files)
    return folder


def weights(folder):
    return AutoModel.from_pretrained(folder, dtype="float32").state_dict()


def validation(folder):
    history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    return {key: value for entry in history for key, value in entry.items() if key in ("eval_loss", "eval_ate")}


@pytest.mark.parametrize(
    "name", [*USUAL, *(pytest.param(one, marks=pytest.mark.slow) for one in FAMILIES if one not in USUAL)]
)
def test_two_processes_give_the_update_and_the_validation_of_one(launched, alone, recipes, name):
    if (launched.name, name) == REFUSED:
        pytest.skip("training refuses this pair")
    start, expected, found = map(weights, (recipes[name]["model_name_or_path"], alone / name, launched / name))
    assert max((expected[key] - start[key]).abs().max() for key in start) > 1e-3
    torch.testing.assert_close(found, expected, atol=5e-6, rtol=0)
    assert len(validation(alone / name)) == 2
    assert validation(launched / name) == pytest.approx(validation(alone / name), rel=1e-3)


def test_the_launcher_is_used_and_pose_labels_keep_their_precision(launched):
    seen = json.loads((launched / "new heads/seen.json").read_text())
    assert seen["wrapper"].startswith(WRAPPERS[launched.name])
    labels = torch.tensor(seen["labels"])
    assert (labels != labels.bfloat16()).any()


def test_a_resumed_run_ends_as_an_unbroken_one(launched):
    torch.testing.assert_close(weights(launched / "resumed"), weights(launched / "new heads"), atol=0, rtol=0)
    assert weights(launched / "new heads/checkpoint-1").keys() == weights(launched / "resumed").keys()
    configs = [json.loads((launched / name / "config.json").read_text()) for name in ("resumed", "new heads")]
    assert configs[0] == configs[1]
    assert configs[0]["is_metric"]
