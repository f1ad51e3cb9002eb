"""The model that a run trains: a backbone, and a classifier that grows with each task."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..randomness import seeded
from .hardware import Hardware

MakeBackbone = Callable[[], Any]  # a module with a `width`
Head = Literal["normalised", "linear"]


class Network(nn.Module):
    """A `normalised` head has weight vectors of unit length and no bias. A `linear` one is like `nn.Linear`.

    A method may correct each class's logit by `scale` and `offset`, until the next task begins.
    """

    scale: Tensor
    offset: Tensor

    def __init__(self, backbone: MakeBackbone, seed: int = 0, head: Head = "normalised") -> None:
        super().__init__()
        with seeded(seed):
            self.backbone = backbone()
        self.class_weights = nn.Parameter(torch.empty(0, self.backbone.width))
        self.class_biases = nn.Parameter(torch.empty(0)) if head == "linear" else None

    @classmethod
    def with_weights(cls, backbone: MakeBackbone, weights: Mapping[str, Tensor]) -> Self:
        network = cls(backbone, head="linear" if "class_biases" in weights else "normalised")
        network.grow(len(weights["class_weights"]), seed=0)
        network.load_state_dict(weights)
        return network

    def grow(self, classes: int, seed: int) -> None:
        """Add weight vectors for new classes."""
        old, width, random = self.class_weights.detach(), self.backbone.width, torch.Generator().manual_seed(seed)
        if self.class_biases is None:
            new = torch.randn(classes, width, generator=random).to(old.device)
            # The old ones get unit length too, so that all turn at the same rate.
            self.class_weights = nn.Parameter(functional.normalize(torch.cat([old, new])))
        else:
            new = torch.empty(classes, width).uniform_(-(width**-0.5), width**-0.5, generator=random).to(old.device)
            self.class_weights = nn.Parameter(torch.cat([old, new]))
            self.class_biases = nn.Parameter(functional.pad(self.class_biases.detach(), (0, classes)))
        self.register_buffer("scale", old.new_ones(len(self.class_weights)))
        self.register_buffer("offset", old.new_zeros(len(self.class_weights)))

    def set_classifier(self, weights: Tensor, offsets: Tensor) -> None:
        """Any linear classifier, in place of this one."""
        self.class_weights, self.class_biases = nn.Parameter(weights.float()), None
        self.register_buffer("scale", weights.norm(dim=1).float())
        self.register_buffer("offset", offsets.float())

    def place(self, hardware: Hardware) -> Self:
        return self.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        """The logits of a batch such as a step's."""
        return self.logits(self.embed(images))

    def embed(self, images: Tensor) -> Tensor:
        """The features of such a batch, computed in its number format."""
        with torch.autocast(images.device.type, images.dtype, enabled=images.dtype != torch.float32):
            return self.backbone(images)

    def logits(self, features: Tensor) -> Tensor:
        """In float32. The features are not normalised."""
        if self.class_biases is None:
            logits = features.float() @ functional.normalize(self.class_weights).T
        else:
            logits = functional.linear(features.float(), self.class_weights, self.class_biases)
        return logits * self.scale + self.offset
