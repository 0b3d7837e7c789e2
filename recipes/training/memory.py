"""An estimate of a run's peak memory on each device, from the model's shape and without its weights.

It counts tensors: the weights, their gradients, the optimiser's state, and what a batch keeps for its backward pass.
"""

from dataclasses import dataclass

from ...inference.sizes import QUANTIZED_BYTES, Sizes, Transformer, count_quantizable
from ...modeling_cambrian_p.backbones.base import PATCHES_AT_ONCE
from ...modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration
from .arguments import CambrianPTrainingConfig
from .parameter_groups import adapted_layers, part_of

LAUNCHERS = ("ddp", "zero2", "zero3", "fsdp2")


@dataclass(frozen=True)
class BatchSize:
    tokens: int
    labelled: int
    patches: int


@dataclass(frozen=True)
class Setup:
    """`launcher` is one of `LAUNCHERS`, or None for a single process. `compute_bytes` is 2 for mixed precision."""

    launcher: str | None = None
    num_devices: int = 1
    compute_bytes: int = 2
    on_gpu: bool = True


def peak_bytes(
    model: CambrianPForConditionalGeneration,
    sizes: Sizes,
    args: CambrianPTrainingConfig,
    batch: BatchSize,
    setup: Setup,
) -> float:
    """`model` may be on the meta device."""
    is_sharded = setup.launcher in ("zero2", "zero3", "fsdp2")
    own_bytes = {"float32": 4, "bfloat16": 2, "float16": 2, None: setup.compute_bytes if args.use_peft else 4}
    weight_bytes = own_bytes[args.dtype]
    # The stream between the layers has the type of the weights that the arithmetic sees.
    stream_bytes = setup.compute_bytes if is_sharded else weight_bytes
    activations = _activation_bytes(model, sizes, args, batch, setup, stream_bytes)
    return _state_bytes(model, args, setup, weight_bytes) + activations


def _state_bytes(
    model: CambrianPForConditionalGeneration, args: CambrianPTrainingConfig, setup: Setup, weight_bytes: int
) -> float:
    """Weights, gradients and the optimiser's state."""
    idle = {*(args.freeze or ()), "unused", *(("language", "projector", "vision") if args.use_peft else ())}
    counts = [(part_of(name, model.backbone) not in idle, tensor.numel()) for name, tensor in model.named_parameters()]
    trained, frozen = (sum(count for learns, count in counts if learns == wanted) for wanted in (True, False))
    largest = model.lm_head.weight.numel()  # its new gradient is made whole before it is added to the sum
    scratch = 0 if "language" in idle else 4 * largest
    if args.use_peft:
        frozen += sum(count for learns, count in counts if learns)  # PEFT trains a copy of the head
        trained += sum(args.lora_r * sum(layer.weight.shape) for layer in adapted_layers(model, args).values())
    saved = count_quantizable(model) * (weight_bytes - QUANTIZED_BYTES["4bit"]) if args.load_in_4bit else 0

    trained_bytes = 4 if args.use_peft else weight_bytes
    optimiser = 0 if args.optim == "sgd" else 2 if "8bit" in args.optim else 2 * trained_bytes
    compute, ranks = setup.compute_bytes, setup.num_devices
    if setup.launcher in (None, "ddp"):
        casts = compute if compute < trained_bytes else 0  # autocast keeps a 16-bit copy of each trained weight
        buckets = trained_bytes if setup.launcher else 0  # DDP's copy of the gradients
        return frozen * weight_bytes - saved + trained * (2 * trained_bytes + optimiser + casts + buckets) + scratch
    gathered = 2 * compute * largest  # the embeddings and the output layer, while they are in use
    if setup.launcher == "fsdp2":
        return (frozen * weight_bytes + trained * (8 + optimiser)) / ranks - saved / ranks + gathered + 2 * scratch
    # DeepSpeed has 16-bit weights and gradients, and float32 copies of both for the optimiser's step.
    weights, shards = (frozen + trained) * compute - saved, trained * (compute + 8 + optimiser) / ranks
    buckets = compute * min(trained, 10**9)
    return shards + buckets + scratch + (weights if setup.launcher == "zero2" else weights / ranks + gathered)


def _activation_bytes(
    model: CambrianPForConditionalGeneration,
    sizes: Sizes,
    args: CambrianPTrainingConfig,
    batch: BatchSize,
    setup: Setup,
    stream_bytes: int,
) -> float:
    compute, frozen = setup.compute_bytes, args.freeze or ()

    def kept_by_layer(shape: Transformer) -> float:
        """For one token: the two norms' inputs and outputs, attention's tensors, and the MLP's."""
        attention = (8 + 2 * stream_bytes + 6 * compute) * shape.width + 2 * compute * shape.kv_width
        return attention + (4 if shape.is_gated else 2) * compute * shape.mlp_width

    def kept(shape: Transformer) -> float:
        if args.activation_checkpointing:
            return shape.num_layers * shape.width * stream_bytes
        return shape.num_layers * kept_by_layer(shape)

    def in_use(shape: Transformer) -> float:
        """While one layer's gradients are found, with checkpointing from a second forward pass."""
        return args.activation_checkpointing * kept_by_layer(shape) + 2 * compute * (shape.mlp_width + shape.width)

    pixels = 4 * batch.patches * sizes.values_a_patch
    logits = batch.labelled * model.lm_head.out_features * (compute + 12)
    language = batch.tokens * (kept(sizes.language) + in_use(sizes.language)) + logits
    # Several processes put a batch's frames through the tower in one call.
    at_once = batch.patches if setup.launcher else min(batch.patches, PATCHES_AT_ONCE["gpu" if setup.on_gpu else "cpu"])
    if "vision" in frozen:
        return pixels + max(language, at_once * kept_by_layer(sizes.tower) * 0.6)  # without gradients, less is held
    projected = 3 * compute * sizes.language.width * (batch.patches if setup.launcher else batch.tokens)
    return pixels + batch.patches * kept(sizes.tower) + max(projected + language, at_once * in_use(sizes.tower))
