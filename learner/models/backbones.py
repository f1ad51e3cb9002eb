"""Feature extractors. Each takes images of any size from 16 pixels up."""

from collections.abc import Callable
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from .cpu import small_maps, winograd

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu": functional.gelu,
    "none": nn.Identity(),
}


class Unit(nn.Module):
    """Convolution, optional pooling, batch normalisation, an optional shortcut, and an activation."""

    def __init__(self, inputs: int, outputs: int, activation: str, stride: int = 1, pool: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.activation, self.pool = activation, pool
        self.is_wide = stride == 1 and outputs >= winograd.LEAST_CHANNELS

    def forward(self, images: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if self.is_wide and winograd.pays(images):
            maps = winograd.normalise(self.norm, winograd.convolve(images, self.conv.weight, self.pool))
        else:
            maps = small_maps.convolve(self.conv, images)
            maps = functional.max_pool2d(maps, 2) if self.pool else maps
            # One tiny image has one value a channel, which torch refuses to normalise.
            maps = self.norm(maps.repeat(2, 1, 1, 1))[:1] if maps.numel() == maps.shape[1] else self.norm(maps)
        return ACTIVATIONS[self.activation](maps if shortcut is None else maps.add_(shortcut))


class Backbone(nn.Sequential):
    """Layers, then the mean over positions."""

    def __init__(self, *layers: nn.Module, width: int) -> None:
        super().__init__(*layers)
        self.width = width

    def fit_fixed_layers(self, images: Tensor) -> None:
        """Called once, with images of the first task."""
        if isinstance(self[0], Whitening):
            self[0].fit(images)

    def forward(self, images: Tensor) -> Tensor:
        maps = super().forward(images)
        return functional.avg_pool2d(maps, maps.shape[2:]).flatten(1)  # unlike mean(), keeps gradients channels-last


class ResNetBlock(nn.Module):
    """He et al.'s block for CIFAR, with their parameter-free shortcut."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.first = Unit(inputs, outputs, "relu", stride)
        self.second = Unit(outputs, outputs, "relu")
        self.stride, self.extra_channels = stride, outputs - inputs

    def forward(self, images: Tensor) -> Tensor:
        shortcut = images
        if self.stride > 1:
            # Not a slice, whose gradient would leave channels-last.
            shortcut = functional.avg_pool2d(images, 1, self.stride)
            shortcut = functional.pad(shortcut, (0, 0, 0, 0, 0, self.extra_channels))
        return self.second(self.first(images), shortcut)


def resnet32() -> Backbone:
    layers: list[nn.Module] = [Unit(3, 16, "relu")]
    for inputs, outputs, stride in (16, 16, 1), (16, 32, 2), (32, 64, 2):
        layers += [ResNetBlock(inputs, outputs, stride), *(ResNetBlock(outputs, outputs) for _ in range(4))]
    # As in iCaRL's network: a classifier without a bias, and the nearest mean, both need features of either sign.
    cast(ResNetBlock, layers[-1]).second.activation = "none"
    return Backbone(*layers, width=64)


class ProjectingBlock(nn.Module):
    """He et al.'s block for ImageNet, whose shortcut is a convolution where the shape changes."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.first = Unit(inputs, outputs, "relu", stride)
        self.second = Unit(outputs, outputs, "relu")
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, images: Tensor) -> Tensor:
        return self.second(self.first(images), self.shortcut(images))


def resnet18_cifar() -> Backbone:
    """ResNet-18 as it is usual for small images: its first layer keeps their size."""
    layers: list[nn.Module] = [Unit(3, 64, "relu"), ProjectingBlock(64, 64), ProjectingBlock(64, 64)]
    for inputs, outputs in pairwise((64, 128, 256, 512)):
        layers += [ProjectingBlock(inputs, outputs, 2), ProjectingBlock(outputs, outputs)]
    cast(ProjectingBlock, layers[-1]).second.activation = "none"  # as in resnet32
    return Backbone(*layers, width=512)


class Whitening(nn.Module):
    """A fixed convolution that decorrelates 2x2 patches, and passes on both signs of each component."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 24, 2, bias=False).requires_grad_(False)

    def fit(self, images: Tensor) -> None:
        patches = functional.unfold(images.double(), 2).transpose(1, 2).flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
        self.conv.weight.copy_(torch.cat([filters, -filters]))

    def forward(self, images: Tensor) -> Tensor:
        return functional.gelu(self.conv(images))


class Stage(nn.Module):
    """Halves the resolution, then adds a correction to its own output."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.reduce = Unit(inputs, outputs, "gelu", pool=True)
        self.correct = nn.Sequential(Unit(outputs, outputs, "gelu"), Unit(outputs, outputs, "gelu"))

    def forward(self, images: Tensor) -> Tensor:
        maps = self.reduce(images)
        return maps + self.correct(maps)


def convnet() -> Backbone:
    return _shallow(64, 128, 256)


def widenet() -> Backbone:
    return _shallow(64, 192, 384)


def _shallow(*widths: int) -> Backbone:
    """Wide and shallow, which matrix units run fastest. The layout follows airbench (Jordan 2024)."""
    stages = [Stage(inputs, outputs) for inputs, outputs in pairwise((24, *widths))]
    for conv in nn.Sequential(*stages).modules():
        if isinstance(conv, nn.Conv2d):  # starting as the identity, a deep stack learns from the first step
            nn.init.dirac_(conv.weight.detach()[: conv.in_channels])
    return Backbone(Whitening(), *stages, width=widths[-1])
