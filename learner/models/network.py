"""The model: a backbone, and a normalised classifier that grows with each task."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...evaluation.metrics import Labels
from ...memory.decoding import Pixels
from ..randomness import seeded
from ..training.batches import as_input
from .cpu.folding import fold
from .extractor import Fixed
from .hardware import Hardware

PIXELS_PER_BATCH = {"cpu": 128 * 32 * 32, "cuda": 4096 * 32 * 32}
ROWS_AT_ONCE = 4096  # the scores of all images for all classes might not fit

MakeBackbone = Callable[[], Any]  # a module with a `width`


class Network(nn.Module):
    """A method may correct each class's logit by `scale` and `offset`, until the next task begins."""

    scale: Tensor
    offset: Tensor

    def __init__(self, backbone: MakeBackbone, seed: int = 0) -> None:
        super().__init__()
        with seeded(seed):
            self.backbone = backbone()
        self.class_weights = nn.Parameter(torch.empty(0, self.backbone.width))

    @classmethod
    def with_weights(cls, backbone: MakeBackbone, weights: Mapping[str, Tensor]) -> Self:
        network = cls(backbone)
        network.grow(len(weights["class_weights"]), seed=0)
        network.load_state_dict(weights)
        return network

    def grow(self, classes: int, seed: int) -> None:
        """Add weight vectors for new classes. All get unit length, so that all turn at the same rate."""
        new = torch.randn(classes, self.backbone.width, generator=torch.Generator().manual_seed(seed))
        old = self.class_weights.detach()
        self.class_weights = nn.Parameter(functional.normalize(torch.cat([old, new.to(old.device)])))
        self.register_buffer("scale", old.new_ones(len(self.class_weights)))
        self.register_buffer("offset", old.new_zeros(len(self.class_weights)))

    def set_classifier(self, weights: Tensor, offsets: Tensor) -> None:
        """Any linear classifier, in place of this one."""
        self.class_weights = nn.Parameter(weights.float())
        self.register_buffer("scale", weights.norm(dim=1).float())
        self.register_buffer("offset", offsets.float())

    def place(self, hardware: Hardware) -> Self:
        return self.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def logits(self, features: Tensor) -> Tensor:
        """Normalised weight vectors times unnormalised features, in float32."""
        return features.float() @ functional.normalize(self.class_weights).T * self.scale + self.offset


class Frozen:
    """A copy of a network that only infers. An image's result never depends on the others in its batch."""

    def __init__(self, network: Network, hardware: Hardware) -> None:
        self._hardware = hardware
        self._network = copy.deepcopy(network).eval().requires_grad_(False).place(hardware)
        fold(self._network, hardware)

    def __call__(self, images: Tensor) -> Tensor:
        """The logits of a batch that is already a network's input."""
        return self.logits(self.embed(images))

    def embed(self, images: Tensor) -> Tensor:
        """The features of such a batch."""
        with self._hardware.autocast():
            return self._network.backbone(images)

    def logits(self, features: Tensor) -> Tensor:
        return self._network.logits(features)

    def features(self, pixels: Pixels, flip_average: bool = False) -> Tensor:
        device, dtype, backbone = self._hardware.device, self._hardware.dtype, self._network.backbone
        if isinstance(backbone, Fixed):
            mirrors = [pixels, pixels[:, :, ::-1]][: 1 + flip_average]
            return torch.stack([backbone.features(view, self._hardware) for view in mirrors]).mean(0)
        size, parts = self._batch_size(pixels), []
        for start in range(0, len(pixels), size):
            batch = torch.tensor(pixels[start : start + size], device=device)
            views = [batch, batch.flip(2)] if flip_average else [batch]
            parts.append(torch.stack([self.embed(as_input(v, dtype)).float() for v in views]).mean(0))
        return torch.cat(parts)

    def features_of_each(self, classes: Iterable[Pixels], flip_average: bool = False) -> Iterator[Tensor]:
        """Small classes share a batch."""
        for group in self._in_groups(classes):
            pixels = np.concatenate(group) if len(group) > 1 else group[0]
            yield from self.features(pixels, flip_average).split([*map(len, group)])

    def predict(self, pixels: Pixels) -> Labels:
        return top_class(self.features(pixels), self.logits)

    def _in_groups(self, classes: Iterable[Pixels]) -> Iterator[list[Pixels]]:
        group: list[Pixels] = []
        for pixels in classes:
            if group and sum(map(len, group)) + len(pixels) > self._batch_size(pixels):
                yield group
                group = []
            group.append(pixels)
        yield from [group] * bool(group)

    def _batch_size(self, pixels: Pixels) -> int:
        return max(1, PIXELS_PER_BATCH[self._hardware.device.type] // (pixels.shape[1] * pixels.shape[2]))


def class_mean(features: Tensor) -> Tensor:
    """The direction of the mean of L2-normalised features."""
    return functional.normalize(functional.normalize(features).mean(0), dim=0)


def nearest_mean(features: Tensor, means: Tensor) -> Labels:
    """NME inference. The means have unit length, so the nearest is the one with the largest dot product."""
    means = means.to(features.device)
    return top_class(features, lambda part: part @ means.T)


def top_class(features: Tensor, scores: Callable[[Tensor], Tensor]) -> Labels:
    return torch.cat([scores(part).argmax(1) for part in features.split(ROWS_AT_ONCE)]).cpu().numpy()
