"""Runs recipes under a GPU launcher file on CPU processes: `accelerate launch ... on_gloo.py RECIPE...`.

accelerate is told that gloo joins GPUs, so FSDP2 and DeepSpeed take their real paths, with real collectives.
"""

import json
import os
import sys
from importlib import import_module
from pathlib import Path

import accelerate.accelerator
import torch
from accelerate import DistributedType, PartialState
from transformers import training_args

from cambrian_p.modeling_cambrian_p import losses
from cambrian_p.modeling_cambrian_p.backbones import STOCK_BACKBONES
from cambrian_p.recipes import train
from cambrian_p.recipes.training import arguments


def pretend_to_have_gpus():
    PartialState._prepare_backend = lambda *args: ("gloo", DistributedType.MULTI_GPU)
    PartialState.set_device = lambda state: setattr(state, "device", torch.device("cpu"))
    PartialState.wait_for_everyone = lambda state: torch.distributed.barrier()
    training_args.is_torch_bf16_gpu_available = accelerate.accelerator.is_bf16_available = lambda *args: True
    arguments.has_accelerator = lambda: True
    os.environ["ACCELERATE_BYPASS_DEVICE_MAP"] = "true"  # DDP then names no GPU
    if os.environ.get("ACCELERATE_USE_DEEPSPEED"):
        os.environ["DS_ACCELERATOR"] = "cpu"
        import deepspeed  # noqa: F401

        sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # it would be compiled


def run(recipe):
    """Also writes what wrapped the model, and the pose labels as the loss got them, to `seen.json`."""
    values, seen = json.loads(Path(recipe).read_text()), {"labels": []}
    os.environ["ACCELERATE_MIXED_PRECISION"] = "bf16" if values["bf16"] else "no"

    class Trainer(train.CambrianPTrainer):
        def save_state(self):
            super().save_state()
            seen["wrapper"] = type(self.model_wrapped).__name__

    def loss(predicted, labels, *others):
        seen["labels"] += labels.flatten().tolist()
        return real_loss(predicted, labels, *others)

    real_trainer, real_loss = train.CambrianPTrainer, losses.pose_loss_parts
    train.CambrianPTrainer, losses.pose_loss_parts = Trainer, loss
    train.train(recipe, [])
    train.CambrianPTrainer, losses.pose_loss_parts = real_trainer, real_loss
    if torch.distributed.get_rank() == 0:
        Path(values["output_dir"], "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    pretend_to_have_gpus()
    # ZeRO-3 takes the decorators off classes that are first imported while it builds a model, and a second fails.
    for family in (*STOCK_BACKBONES, "llama", "qwen2", "siglip"):
        import_module(f"transformers.models.{family}.modeling_{family}")
    for recipe in sys.argv[1:]:
        print(f"Running {recipe}", flush=True)
        run(recipe)
    torch.distributed.destroy_process_group()
