"""Linear layers that pick the fastest of PyTorch's x86 kernels, as `torch.compile` would, but without its wait.

They keep their weights and names, and behave as the stock layers wherever a gradient is needed.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.activations import GELUTanh

from .torch_private import has_fast_bfloat16, onednn_linear

MIN_WEIGHTS = 2**17  # in a smaller layer, choosing costs more than it saves


class CpuLinear(nn.Linear):
    def forward(self, input: Tensor, gelu: bool = False) -> Tensor:
        if not self._has_fast_kernel(input):
            output = super().forward(input)
        elif input.numel() > self.in_features or input.dtype == torch.float32:
            return onednn_linear(input, self.weight, self.bias, gelu)
        else:  # for one bfloat16 row, oneDNN would spend longer on rearranging the weights than on the product
            output = torch.mv(self.weight, input.flatten()).view(*input.shape[:-1], -1)
            output = output if self.bias is None else output + self.bias
        return F.gelu(output, approximate="tanh") if gelu else output

    def _has_fast_kernel(self, input: Tensor) -> bool:
        needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in (input, *self.parameters()))
        if needs_gradient or not input.is_cpu or not input.numel() or torch.compiler.is_compiling():
            return False
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else input.dtype
        is_supported = dtype == torch.float32 or (dtype == torch.bfloat16 and has_fast_bfloat16())
        return is_supported and input.dtype == self.weight.dtype == dtype


class CpuMLP(nn.Module):
    """The MLP of SigLIP's and SmolVLM's towers, with its activation fused into the first layer."""

    fc1: nn.Module
    fc2: nn.Module
    activation_fn: nn.Module

    def forward(self, states: Tensor) -> Tensor:
        is_plain = isinstance(self.fc1, CpuLinear)  # LoRA adds to the product before the activation
        return self.fc2(self.fc1(states, gelu=True) if is_plain else self.activation_fn(self.fc1(states)))


def use_cpu_layers(model: nn.Module) -> None:
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.numel() >= MIN_WEIGHTS:
            module.__class__ = CpuLinear
        elif type(module).__name__ in ("SiglipMLP", "SmolVLMVisionMLP") and isinstance(module.activation_fn, GELUTanh):
            module.__class__ = CpuMLP
