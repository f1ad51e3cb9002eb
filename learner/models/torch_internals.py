"""torch's operators on lists of tensors, each of which is one launch on a GPU. Their names are private.

The others of that kind are in cpu/onednn.py. pyproject.toml bounds torch's version to those that were tested.
"""

import torch
from torch import Tensor


def lerp_each(tensors: list[Tensor], ends: list[Tensor], weight: float) -> None:
    torch._foreach_lerp_(tensors, ends, weight)


def scale_each(tensors: list[Tensor], factor: float | Tensor) -> None:
    torch._foreach_mul_(tensors, factor)


def add_each(tensors: list[Tensor], others: list[Tensor]) -> None:
    torch._foreach_add_(tensors, others)
