"""Devices that the machine does not have. Arithmetic is the CPU's; each storage is only labelled with a device.

Mixing labels fails as mixing devices does on CUDA, which torch's own fake tensors do not enforce for indices.
"""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
# These read only the shape or the type of their other tensors, or may cross devices.
_ANY_DEVICES = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type", "__set__"}


def as_device(name):
    device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    return torch.device(device.type, device.index or 0) if device.type in ("cuda", "mps") else device


def device_of(tensor):
    tensor = torch.func.debug_unwrap(tensor)  # transformers builds some masks under vmap
    return getattr(tensor.untyped_storage(), "pretend_device", tensor.device)


def _label(tensor, device):
    if device.type == "mps" and tensor.dtype == torch.float64:
        raise TypeError("MPS has no float64")
    if device.type in ("cuda", "mps"):
        torch.func.debug_unwrap(tensor).untyped_storage().pretend_device = device
    return tensor


def _move(name, tensor, args, kwargs):
    target, dtype = {"cpu": CPU, "cuda": as_device(0)}.get(name, device_of(tensor)), kwargs.get("dtype") or tensor.dtype
    for argument in (*args, kwargs.get("device")):
        if isinstance(argument, Tensor):
            target, dtype = device_of(argument), argument.dtype
        elif isinstance(argument, torch.dtype):
            dtype = argument
        elif type(argument) in (str, int, torch.device):
            target = as_device(argument)
    real = target if target.type == "meta" else CPU
    return _label(tensor.to(real, dtype, copy=target != device_of(tensor) or kwargs.get("copy", False)), target)


def _result_device(name, args, kwargs):
    """Raises where CUDA would."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    devices = {device_of(tensor) for tensor in tensors if tensor.ndim or device_of(tensor) != CPU}  # not CPU scalars
    if name in ("numpy", "__array__") and devices - {CPU}:
        raise TypeError(f"can't convert a tensor on {devices} to numpy")
    if kwargs.get("device") is not None:
        return as_device(kwargs["device"])
    if name in ("__getitem__", "__setitem__"):
        indices = {device_of(leaf) for leaf in tree_leaves(args[1]) if isinstance(leaf, Tensor) and leaf.ndim}
        if indices - {CPU, device_of(args[0])}:
            raise RuntimeError(f"indices on {indices} for a tensor on {device_of(args[0])}")
        return device_of(args[0])
    if name in _ANY_DEVICES or name.startswith("new_"):
        return device_of(tensors[0])
    if len(devices) > 1:
        raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found {devices}")
    return next(iter(devices), CPU)


class PretendDevices(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in ("is_cpu", "is_cuda"):
                return f"is_{device_of(args[0]).type}" == attribute
            return device_of(args[0]) if attribute == "device" else function(*args)
        if function is torch.device or name in ("_parse_to", "untyped_storage", "__set__"):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return _move(name, args[0], args[1:], kwargs)
        kwargs = {key: value for key, value in kwargs.items() if key != "pin_memory"}
        device = _result_device(name, args, kwargs)
        if kwargs.get("device") is not None:
            kwargs = kwargs | {"device": device if device.type == "meta" else CPU}
            if name in ("as_tensor", "asarray"):  # which would otherwise label their input too
                return _move("to", function(*args, **kwargs), [device], {})
        if name == "histc":  # only CUDA's takes integers
            args = (args[0].float(), *args[1:])
        result = function(*args, **kwargs)
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor):
                _label(leaf, device)
        return result


@contextmanager
def pretending():
    with pytest.MonkeyPatch.context() as patch, PretendDevices():
        patch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # other threads would not be in this mode
        patch.setattr("transformers.modeling_utils.caching_allocator_warmup", lambda *args: None)
        patch.setattr(torch, "Event", Mock())  # arithmetic here is never asynchronous
        yield


@contextmanager
def gpus(*free_bytes, capability=(8, 0)):
    """A machine with these GPUs, as far as torch, accelerate and transformers can tell."""

    def room(device=0):
        return (int(free_bytes[as_device(device).index]),) * 2

    answers = {"is_available": lambda: True, "device_count": lambda: len(free_bytes), "mem_get_info": room}
    answers |= {"get_device_capability": lambda device=None: capability, "current_device": lambda: 0}
    properties = SimpleNamespace(memory_clock_rate=1_215_000, memory_bus_width=5120)  # they choose the experts' kernel
    answers["get_device_properties"] = lambda device=None: properties
    answers |= dict.fromkeys(("memory_reserved", "memory_allocated"), lambda device=None: 0)
    answers |= dict.fromkeys(
        ("_lazy_init", "empty_cache", "set_device", "is_current_stream_capturing"), lambda *_: None
    )
    with pytest.MonkeyPatch.context() as patch, pretending():
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, answer)
        yield
