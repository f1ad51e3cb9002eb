"""Faster layers for a network that only infers."""

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..backbones import ACTIVATIONS, Unit
from ..hardware import Hardware
from . import winograd
from .onednn import convolve_and_activate


class FoldedUnit(nn.Module):
    """A unit's normalisation moved into its convolution. On a CPU, the rest joins the same pass where it can."""

    def __init__(self, unit: Unit, hardware: Hardware) -> None:
        super().__init__()
        self.conv = fuse_conv_bn_eval(unit.conv, unit.norm)
        self.activation, self.pool, self.is_wide = unit.activation, unit.pool, unit.is_wide
        self.one_pass = hardware.is_bfloat16_cpu and not unit.pool
        self._transformed: dict[int, Tensor] = {}

    def forward(self, images: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if self.one_pass:
            return convolve_and_activate(self.conv, images, self.activation, shortcut)
        if self.is_wide and winograd.pays(images):
            assert self.conv.bias is not None
            maps = winograd.convolve(images, self.conv.weight, self.pool, self._transformed)
            maps = maps.add_(self.conv.bias[:, None, None])
        else:
            maps = _halve(self.conv(images)) if self.pool else self.conv(images)
        return ACTIVATIONS[self.activation](maps if shortcut is None else maps.add_(shortcut))


def _halve(maps: Tensor) -> Tensor:
    """Max pooling, without the indices that torch would keep for a backward pass."""
    rows = torch.maximum(maps[:, :, :-1:2], maps[:, :, 1::2])
    return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


def fold(network: nn.Module, hardware: Hardware) -> None:
    """Change an evaluation-mode network in place, to take input of the hardware's number format."""
    for name, module in list(network.named_modules()):
        # Pooling commutes with the normalisation only where that doesn't turn the values upside down.
        if isinstance(module, Unit) and (not module.pool or bool((module.norm.weight > 0).all())):
            network.set_submodule(name, FoldedUnit(module, hardware))
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.to(hardware.dtype)
