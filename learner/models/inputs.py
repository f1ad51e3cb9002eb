"""Bytes as a network's input."""

import torch
from torch import Tensor

from ..inference.backbone_file import PIXEL_MEAN, PIXEL_SPREAD


def as_input(pixels: Tensor, dtype: torch.dtype) -> Tensor:
    """From shape (count, height, width, 3) to (count, 3, height, width), which is then channels-last."""
    return pixels.to(dtype).sub_(PIXEL_MEAN).div_(PIXEL_SPREAD).permute(0, 3, 1, 2)
