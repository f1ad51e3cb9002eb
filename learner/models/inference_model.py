"""A network at work on images, and the two kinds of inference."""

import copy
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ...evaluation.metrics import Labels
from ...memory.packed_pixels import AnyPixels, join_pixels
from .extractor import FeatureExtractor
from .frozen_backbone import FrozenBackbone
from .hardware import Hardware
from .network import Network

ROWS_AT_ONCE = 4096  # the scores of all images for all classes might not fit


class InferenceModel:
    """A copy of a network that only infers. An image's result never depends on the others in its batch."""

    def __init__(self, network: Network, hardware: Hardware) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False).place(hardware)
        self.hardware, backbone = hardware, self.network.backbone
        is_frozen = isinstance(backbone, FrozenBackbone)
        self._extractor = backbone.extractor(hardware) if is_frozen else FeatureExtractor(backbone, hardware)

    def __call__(self, images: Tensor) -> Tensor:
        """The logits of a batch that is already a network's input."""
        return self.logits(self.embed(images))

    def embed(self, images: Tensor) -> Tensor:
        """The features of such a batch."""
        return self._extractor.embed(images)

    def logits(self, features: Tensor) -> Tensor:
        return self.network.logits(features)

    def features(self, pixels: AnyPixels, flip_average: bool = False) -> Tensor:
        """Of any number of images. With `flip_average`, the mean of each image's and its mirror image's."""
        features = self._extractor.features(pixels)
        return (features + self._extractor.features(pixels, mirrored=True)) / 2 if flip_average else features

    def features_of_each(self, classes: Iterable[AnyPixels], flip_average: bool = False) -> Iterator[Tensor]:
        """The features of each class in turn. Small classes share a batch."""
        for group in self._in_groups(classes):
            pixels = join_pixels(group) if len(group) > 1 else group[0]
            yield from self.features(pixels, flip_average).split([len(each) for each in group])

    def predict(self, pixels: AnyPixels) -> Labels:
        return top_class(self.features(pixels), self.logits)

    def _in_groups(self, classes: Iterable[AnyPixels]) -> Iterator[list[AnyPixels]]:
        group: list[AnyPixels] = []
        for pixels in classes:
            if group and sum(map(len, group)) + len(pixels) > self._extractor.images_per_batch(pixels.shape[1]):
                yield group
                group = []
            group.append(pixels)
        if group:
            yield group


def class_mean(features: Tensor) -> Tensor:
    """The direction of the mean of L2-normalised features."""
    return functional.normalize(functional.normalize(features).mean(0), dim=0)


def nearest_mean(features: Tensor, means: Tensor) -> Labels:
    """NME inference. The means have unit length, so the nearest is the one with the largest dot product."""
    means = means.to(features.device)
    return top_class(features, lambda part: part @ means.T)


def top_class(features: Tensor, scores: Callable[[Tensor], Tensor]) -> Labels:
    return torch.cat([scores(part).argmax(1) for part in features.split(ROWS_AT_ONCE)]).cpu().numpy()


def top_classes(features: Tensor, scores: Callable[[Tensor], Tensor], count: int) -> Labels:
    """A row for each image, with its `count` likeliest classes, or all if there are fewer."""
    parts = map(scores, features.split(ROWS_AT_ONCE))
    return torch.cat([part.topk(min(count, part.shape[1])).indices for part in parts]).cpu().numpy()
