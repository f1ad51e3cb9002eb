"""Feature extractors. Each takes images of any size from 16 pixels up."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional


class Unit(nn.Module):
    """Convolution, optional pooling, batch normalisation, an optional shortcut, and ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, pool: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, momentum=0.2)
        self.pool = pool

    def forward(self, images: Tensor, shortcut: Tensor | None = None) -> Tensor:
        features = self.conv(images)
        features = self.norm(functional.max_pool2d(features, 2) if self.pool else features)
        return (features if shortcut is None else features.add_(shortcut)).relu_()


class Residual(nn.Module):
    """He et al.'s block for CIFAR, with their parameter-free shortcut."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.first = Unit(inputs, outputs, stride=stride)
        self.second = Unit(outputs, outputs)
        self.stride, self.extra_channels = stride, outputs - inputs

    def forward(self, images: Tensor) -> Tensor:
        shortcut = images
        if self.stride > 1 or self.extra_channels:
            # Not a slice, whose gradient would leave channels-last and slow every block before it.
            shortcut = functional.avg_pool2d(images, 1, self.stride)
            shortcut = functional.pad(shortcut, (0, 0, 0, 0, 0, self.extra_channels))
        return self.second(self.first(images), shortcut)


class Backbone(nn.Sequential):
    """Layers, then the mean over positions."""

    def __init__(self, *layers: nn.Module, width: int) -> None:
        super().__init__(*layers)
        self.width = width

    def forward(self, images: Tensor) -> Tensor:
        maps = super().forward(images)
        return functional.avg_pool2d(maps, maps.shape[2:]).flatten(1)  # unlike mean(), keeps gradients channels-last


def resnet32() -> Backbone:
    layers: list[nn.Module] = [Unit(3, 16)]
    for inputs, outputs, stride in (16, 16, 1), (16, 32, 2), (32, 64, 2):
        layers += [Residual(inputs, outputs, stride), *(Residual(outputs, outputs) for _ in range(4))]
    return Backbone(*layers, width=64)


def convnet() -> Backbone:
    """Wide and shallow, with little work at full resolution: the shape that matrix units run fastest."""
    return Backbone(
        Unit(3, 32, kernel=4, stride=2),
        Unit(32, 64, pool=True),
        Unit(64, 128),
        Unit(128, 128, pool=True),
        Unit(128, 256),
        Unit(256, 512, kernel=1),
        width=512,
    )


BACKBONES: dict[str, Callable[[], Backbone]] = {"convnet": convnet, "resnet32": resnet32}
