"""Private functions of torch for processors. pyproject.toml bounds torch's version to those that were tested."""

import torch
from torch import Tensor, nn


def has_native_bfloat16() -> bool:
    """Emulated bfloat16 is slower than float32. ATEN_CPU_CAPABILITY can hold torch below what the processor has."""
    return torch.cpu._is_avx512_bf16_supported() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def convolve_and_activate(conv: nn.Conv2d, maps: Tensor, activation: str, shortcut: Tensor | None) -> Tensor:
    """In one pass. It is the operator that torch.compile emits, without the start-up time."""
    fused = torch.ops.mkldnn._convolution_pointwise
    operands = conv.weight, conv.bias, conv.padding, conv.stride, conv.dilation, conv.groups
    if shortcut is None:
        return fused(maps, *operands, activation, [], "none")
    return fused(maps, shortcut, *operands, "add", 1.0, None if activation == "none" else activation, [], None)


class PackedLinear(nn.Module):
    """Its weights are laid out for oneDNN once, instead of at every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight, self._bias = torch.ops.mkldnn._reorder_linear_weight(linear.weight, None), linear.bias

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(tokens, self._weight, self._bias, "none", [], "")
