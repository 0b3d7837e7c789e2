"""Fitting a model and the frames that it will be given into memory, with one clear line where they do not fit."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from accelerate.utils import get_max_memory

from ..modeling_cambrian_p.backbones.base import PATCHES_AT_ONCE
from ..modeling_cambrian_p.kernels.hardware import is_out_of_memory
from ..modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration
from ..processing.processing_cambrian_p import CambrianPProcessor
from .defaults import ALTERNATIVES
from .prefix import TOKENS_AT_ONCE
from .sizes import Sizes

FRAMES_OPTION = "--frames or num_frames"
SLACK = 1.25  # for the allocator's gaps and the kernels' workspaces
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Needs:
    """`weights` are bytes. `dtype` is that of the arithmetic."""

    name: str
    weights: float
    sizes: Sizes
    dtype: torch.dtype
    quantize: str | None

    def working(self, num_frames: int, device_type: str = "cuda") -> float:
        return working_bytes(self.sizes, num_frames, self.dtype, device_type)

    @property
    def advice(self) -> str:
        if self.dtype.itemsize > 2:
            return "try dtype bfloat16"
        return "try a larger machine" if self.quantize == "4bit" else "try quantize 4bit, or a larger machine"


@dataclass(frozen=True)
class Placement:
    """Arguments of `from_pretrained`."""

    device_map: str
    max_memory: dict[int | str, int] | None = None


def working_bytes(sizes: Sizes, num_frames: int, dtype: torch.dtype, device_type: str) -> float:
    """Beyond the weights, to answer questions about so many frames: the tower's peak or the language model's."""
    language, tower = sizes.language, sizes.tower
    patches, tokens = num_frames * sizes.patches_a_frame, num_frames * sizes.tokens_a_frame + TOKENS_AT_ONCE
    at_once = min(patches, max(PATCHES_AT_ONCE["cpu" if device_type == "cpu" else "gpu"], sizes.patches_a_frame))
    pixels = 4 * patches * sizes.values_a_patch
    encoding = pixels + dtype.itemsize * at_once * (6 * tower.width + (2 + tower.is_gated) * tower.mlp_width)
    kv_cache = 2 * language.kv_width * language.num_layers
    prefill = dtype.itemsize * tokens * (kv_cache + 8 * language.width + 3 * language.mlp_width)
    return SLACK * max(encoding, prefill)


def frames_that_fit(sizes: Sizes, dtype: torch.dtype, device_type: str, free: float, below: int) -> int:
    return next((n for n in range(below - 1, 0, -1) if working_bytes(sizes, n, dtype, device_type) <= free), 0)


def place(needs: Needs, device: str, num_frames: int) -> Placement:
    """`device` names one, or is `auto` for the GPUs."""
    free = get_max_memory()
    main_memory = free["cpu" if "cpu" in free else "mps"]  # on a Mac, accelerate lists it under the GPU alone
    if device != "auto":
        named = torch.device(device)
        room = free[named.index or 0] if named.type not in ("cpu", "mps") else free.get(named.type, main_memory)
        _check_fits(needs, needs.weights, room)
        _check_frames(needs, num_frames, room - needs.weights, named.type)
        return Placement(device)

    gpus = {index: room for index, room in free.items() if isinstance(index, int)}
    working, roomiest = needs.working(num_frames), max(gpus, key=gpus.__getitem__)
    if needs.weights + working <= gpus[roomiest]:  # splitting it would only add transfers
        return Placement(f"cuda:{roomiest}")
    # Any GPU with a layer on it must have room to run that layer on all frames.
    budgets: dict[int | str, int] = {index: int(room - working) for index, room in gpus.items() if room > working}
    if (excess := needs.weights - sum(budgets.values())) <= 0:
        return Placement("auto", budgets)
    if needs.quantize or not budgets:  # bitsandbytes' layers do not run from main memory
        _check_fits(needs, needs.weights, sum(gpus.values()))
        _check_frames(needs, num_frames, (sum(gpus.values()) - needs.weights) / len(gpus), "cuda")
    _check_fits(needs, needs.weights + working, sum(budgets.values()) + working + main_memory)
    message = "With %d frames, %.1f GB of %s do not fit the GPU and stay in main memory, which is slow; %s."
    logger.warning(message, num_frames, excess / 1e9, needs.name, needs.advice)
    return Placement("auto", {**budgets, "cpu": main_memory})


@contextmanager
def explaining_memory(
    model: CambrianPForConditionalGeneration, processor: CambrianPProcessor, num_frames: int, option: str
) -> Iterator[None]:
    """Turn an out-of-memory error into a line that says what to give as `option`."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        device, fitting = model.device, num_frames - 1
        if device.type == "cuda":
            # The error's traceback holds the failed pass's tensors, which would count as memory in use.
            error.__traceback__ = None
            torch.cuda.empty_cache()
            free = torch.cuda.mem_get_info(device)[0]
            fitting = frames_that_fit(Sizes.of(model.config, processor), model.dtype, "cuda", free, num_frames)
        if fitting == num_frames - 1:  # the estimate did not foresee it
            fitting = num_frames // 2
        fewer = f"about {fitting} should fit, so set {option} to that, or " if fitting else ""
        smaller = "dtype bfloat16" if model.dtype.itemsize > 2 else "quantize 4bit"
        raise MemoryError(f"{device} ran out of memory with {num_frames} frames; {fewer}try {smaller}.") from error


def _check_fits(needs: Needs, needed: float, free: float) -> None:
    if needed > free:
        raise MemoryError(
            f"{needs.name} needs {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free; {needs.advice}; "
            f"{ALTERNATIVES}."
        )


def _check_frames(needs: Needs, num_frames: int, free: float, device_type: str) -> None:
    """Only on a GPU, since main memory can swap."""
    if device_type == "cuda" and (needed := needs.working(num_frames)) > free:
        fitting = frames_that_fit(needs.sizes, needs.dtype, device_type, free, num_frames)
        fewer = f"about {fitting} frames fit, so give that as {FRAMES_OPTION} (--window for poses), or "
        raise MemoryError(
            f"{needs.name} needs {needed / 1e9:.1f} GB beside its weights for {num_frames} frames, and "
            f"{free / 1e9:.1f} GB are left; {fewer if fitting else ''}{needs.advice}."
        )
