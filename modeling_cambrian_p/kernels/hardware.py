"""What the machine at hand can do."""

import torch


def has_accelerator() -> bool:
    return torch.accelerator.is_available()


def lacks_bfloat16(device: torch.device) -> bool:
    """A GPU from before Ampere, such as a T4 or a V100, only emulates it: slowly, and without fused attention."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's has a class of its own."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases)
