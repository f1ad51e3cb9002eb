"""Faster layers for a network that only infers."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from .backbones import Unit
from .hardware import Hardware


class FoldedUnit(nn.Module):
    """A unit's normalisation moved into its convolution. On a CPU, the shortcut and ReLU join the same pass."""

    def __init__(self, unit: Unit, hardware: Hardware) -> None:
        super().__init__()
        self.conv = fuse_conv_bn_eval(unit.conv, unit.norm).to(hardware.dtype)
        self.pool = unit.pool
        self.one_pass = hardware.device.type == "cpu" and hardware.dtype == torch.bfloat16

    def forward(self, images: Tensor, shortcut: Tensor | None = None) -> Tensor:
        conv = self.conv
        operands = (conv.weight, conv.bias, conv.padding, conv.stride, conv.dilation, conv.groups)
        if not self.one_pass:
            features = (conv(images) if shortcut is None else conv(images).add_(shortcut)).relu_()
        elif shortcut is None:  # the oneDNN operators that torch.compile emits, without its start-up time
            features = torch.ops.mkldnn._convolution_pointwise(images, *operands, "relu", [], None)
        else:
            features = torch.ops.mkldnn._convolution_pointwise(
                images, shortcut, *operands, "add", 1.0, "relu", [], None
            )
        return functional.max_pool2d(features, 2) if self.pool else features


def fold(network: nn.Module, hardware: Hardware) -> None:
    """Change an evaluation-mode network in place, to take input of the hardware's number format."""
    for name, module in list(network.named_modules()):
        # Pooling commutes with the normalisation only where that doesn't turn the values upside down.
        if isinstance(module, Unit) and (not module.pool or bool((module.norm.weight > 0).all())):
            network.set_submodule(name, FoldedUnit(module, hardware))
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.to(hardware.dtype)
