"""A 3x3 convolution for tiny maps, on which oneDNN's bfloat16 weight gradient is three times slower than a matmul."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MOST_POSITIONS = 16


def convolve(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    """`conv(maps)`, for a padded 3x3 convolution without a bias."""
    slow = maps.is_cpu and maps.dtype == torch.bfloat16 and maps.shape[2] * maps.shape[3] <= MOST_POSITIONS
    if slow and conv.training and conv.stride == (1, 1):
        return _Convolution.apply(maps, conv.weight.to(maps.dtype))
    return conv(maps)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, kernel: Tensor) -> Tensor:
        context.save_for_backward(maps, kernel)
        return functional.conv2d(maps, kernel, padding=1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        maps, kernel = context.saved_tensors
        padded = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        patches = padded.unfold(1, 3, 1).unfold(2, 3, 1).permute(0, 1, 2, 4, 5, 3).reshape(-1, 9 * maps.shape[1])
        of_kernel = gradient.permute(0, 2, 3, 1).flatten(0, 2).T @ patches
        of_maps = functional.conv_transpose2d(gradient, kernel, padding=1)
        return of_maps, of_kernel.view(len(kernel), 3, 3, -1).permute(0, 3, 1, 2)
