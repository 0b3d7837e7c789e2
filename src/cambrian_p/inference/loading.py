"""Getting a model onto a device, with one clear line where that cannot work."""

import json
import logging
from pathlib import Path
from typing import Any

import torch
from transformers import BitsAndBytesConfig
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, cached_file

from .. import auto  # noqa: F401
from ..modeling_cambrian_p.attention import BLOCKS
from ..modeling_cambrian_p.checkpoints.configs import fetching, hub_kwargs, load_config
from ..modeling_cambrian_p.checkpoints.released import released_settings
from ..modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig
from ..modeling_cambrian_p.kernels.cpu_layers import use_cpu_layers
from ..modeling_cambrian_p.kernels.hardware import is_out_of_memory, lacks_bfloat16
from ..modeling_cambrian_p.kernels.int8 import to_int8
from ..modeling_cambrian_p.modeling_cambrian_p import POSE_MODULES, CambrianPForConditionalGeneration
from ..processing.extras import require_extra
from ..processing.processing_cambrian_p import CambrianPProcessor
from .defaults import ALTERNATIVES, DTYPES, QUANTIZATIONS, resolve
from .memory import Needs, Placement, place
from .sizes import QUANTIZED_BYTES, Sizes, count_quantizable, empty_model

DType = str | torch.dtype
Device = str | int | torch.device | None
logger = logging.getLogger(__name__)


def load(
    name: str | Path,
    dtype: DType,
    device: Device,
    quantize: str | None = None,
    compile: bool = False,
    num_frames: int | None = None,
    window: int | None = None,
    **kwargs: Any,
) -> tuple[CambrianPForConditionalGeneration, CambrianPProcessor]:
    """`CambrianP.from_pretrained` describes the arguments. A `device_map` takes the place of `device`."""
    name, hub = resolve(name), hub_kwargs(kwargs) | released_settings(kwargs)
    if isinstance(dtype, str) and dtype not in DTYPES:
        raise ValueError(f"Unknown dtype {dtype!r}; use {', '.join(DTYPES)}.")
    if quantize not in (None, *QUANTIZATIONS):
        raise ValueError(f"Unknown quantize {quantize!r}; use {' or '.join(QUANTIZATIONS)}.")
    device = kwargs.get("device_map") or _device(device)
    is_cpu_int8 = quantize == "int8" and device == "cpu"
    with fetching(name, f"; {ALTERNATIVES}"):
        config, processor = load_config(name, **hub), CambrianPProcessor.from_pretrained(name, **hub)
        wanted = _dtype(dtype, config, device)
        if device == "cpu":
            kwargs.setdefault("attn_implementation", BLOCKS)
        if quantize and not is_cpu_int8:
            kwargs["quantization_config"] = bitsandbytes_config(quantize, wanted)
        # All before any weights are downloaded.
        quantized = None if is_cpu_int8 else quantize
        weights = _weight_bytes(name, config, wanted, quantized, hub_kwargs(kwargs))
        needs = Needs(name, weights, Sizes.of(config, processor), wanted, quantized)
        if "device_map" not in kwargs:
            most = processor.max_length // needs.sizes.tokens_a_frame  # more are refused, with a message of their own
            usual = max(processor.num_frames, config.trained_frames or 0)
            frames = min(max(num_frames or 0, window or 0) or usual, most)
            is_sized_by_user = "quantization_config" in kwargs and not quantize
            kwargs = vars(Placement(str(device)) if is_sized_by_user else place(needs, str(device), frames)) | kwargs
        try:
            chosen = "auto" if config.dtype is None and dtype == "auto" else wanted
            model = CambrianPForConditionalGeneration.from_pretrained(name, dtype=chosen, **kwargs)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise MemoryError(f"Memory ran out while {name} was loading; {needs.advice}.") from error
            raise
    model.pose_window = window
    if is_cpu_int8:
        to_int8(model)
    if device == "cpu":
        use_cpu_layers(model)
    if compile:  # layer by layer, so that one graph serves them all
        for layer in model.tower_layers:
            layer.compile()
    return model, processor


def _device(device: Device) -> str:
    """`auto` stands for the CUDA GPUs."""
    if device is None or device == "auto":
        return "auto" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"The device {device!r} is not available here; use cpu, or leave it out.") from error
    return str(torch.device(device))


def _dtype(dtype: DType, config: CambrianPConfig, device: object) -> torch.dtype:
    if dtype != "auto":
        return getattr(torch, dtype) if isinstance(dtype, str) else dtype
    if config.dtype == torch.bfloat16 and torch.cuda.is_available() and device not in ("cpu", "mps"):
        is_named = isinstance(device, str) and device.startswith("cuda")
        gpus = [str(device)] if is_named else [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        if any(lacks_bfloat16(torch.device(gpu)) for gpu in gpus):
            logger.warning("This GPU has no bfloat16, so the model runs in float16.")
            return torch.float16
    return config.dtype or torch.float32


def _weight_bytes(
    name: str, config: CambrianPConfig, dtype: torch.dtype, quantize: str | None, hub: dict[str, Any]
) -> float:
    index = cached_file(name, SAFE_WEIGHTS_INDEX_NAME, _raise_exceptions_for_missing_entries=False, **hub)
    if index and not quantize:
        stored_bytes = json.loads(Path(index).read_bytes())["metadata"]["total_size"]
        return stored_bytes * dtype.itemsize / (config.dtype or torch.float32).itemsize
    model = empty_model(config)
    saved = count_quantizable(model) * (dtype.itemsize - QUANTIZED_BYTES[quantize]) if quantize else 0
    return model.num_parameters() * dtype.itemsize - saved


def bitsandbytes_config(quantize: str, compute_dtype: torch.dtype) -> BitsAndBytesConfig:
    require_extra("quantize", "bitsandbytes", f"Loading {quantize} weights")
    return BitsAndBytesConfig(
        load_in_8bit=quantize == "int8",
        load_in_4bit=quantize == "4bit",
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=compute_dtype,
        llm_int8_skip_modules=["lm_head", *POSE_MODULES],
    )
