"""The working memory: a few images of each old class (the paper's section 3.3)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ...memory import Samples
from ...memory.decoding import Framing
from ...memory.packed_pixels import AnyPixels, PackedPixels, join_pixels
from ...memory.records import Ids

Values = NDArray[np.float32]


@dataclass(frozen=True)
class Images:
    """Images, with their ids in the long-term memory and a row each of the values that a method keeps."""

    ids: Ids
    pixels: AnyPixels
    values: Values

    @classmethod
    def of(cls, ids: Ids, pixels: AnyPixels) -> Self:
        """Without values."""
        return cls(ids, pixels, np.empty((len(ids), 0), np.float32))

    @classmethod
    def decode(cls, samples: Samples, size: int, framing: Framing, later: bool = False) -> Self:
        """With `later`, they stay compressed, and are decoded whenever they are used."""
        threads = torch.get_num_threads()
        pixels = PackedPixels.of(samples, size, framing, threads) if later else samples.pixels(size, threads, framing)
        return cls.of(samples.ids.copy(), pixels)  # a view would keep all of the reply in Ray's object store

    @classmethod
    def unseen(cls, samples: Samples) -> Self:
        """With no pixels."""
        return cls.of(samples.ids.copy(), np.empty((len(samples), 0, 0, 3), np.uint8))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, positions: NDArray[np.int64] | slice) -> "Images":
        return Images(self.ids[positions], self.pixels[positions], self.values[positions])

    def __add__(self, other: "Images") -> "Images":
        pixels = join_pixels([self.pixels, other.pixels])
        return Images(np.concatenate([self.ids, other.ids]), pixels, join_values([self.values, other.values]))

    def without(self, ids: Ids) -> "Images":
        return self[np.flatnonzero(~np.isin(self.ids, ids))]


def join_values(parts: Sequence[Values]) -> Values:
    """One below the other. Narrower rows are filled with NaN."""
    joined = np.full((sum(map(len, parts)), max(part.shape[1] for part in parts)), np.nan, np.float32)
    start = 0
    for part in parts:
        joined[start : start + len(part), : part.shape[1]] = part
        start += len(part)
    return joined


ByClass = dict[str, Images]
Decode = Callable[[Samples], Images]


def split_in_half(exemplars: ByClass, seed: int) -> tuple[ByClass, ByClass]:
    """Each class's training half and held-out half. An odd exemplar goes to training."""
    return _split(exemplars, lambda size: size // 2, seed)


def reserve(by_class: ByClass, count: int, seed: int) -> tuple[ByClass, ByClass]:
    """What is left to train on, and `count` images of each class, or up to half of a small one."""
    if not count:
        return by_class, {name: images[:0] for name, images in by_class.items()}
    return _split(by_class, lambda size: min(count, size // 2), seed)


def _split(by_class: ByClass, held: Callable[[int], int], seed: int) -> tuple[ByClass, ByClass]:
    random = np.random.default_rng(seed)
    training, held_out = {}, {}
    for name, images in by_class.items():
        order, cut = random.permutation(len(images)), held(len(images))
        held_out[name], training[name] = images[order[:cut]], images[order[cut:]]
    return training, held_out


def stack(by_class: ByClass, classes: Iterable[str]) -> tuple[AnyPixels, NDArray[np.int64]]:
    """All the images as one array, and their labels: each class's position in `classes`."""
    label_of = {name: label for label, name in enumerate(classes)}
    labels = np.repeat([label_of[name] for name in by_class], [len(images) for images in by_class.values()])
    return join_pixels([images.pixels for images in by_class.values()]), labels


def herd(features: Tensor, count: int) -> NDArray[np.int64]:
    """Positions of `count` images, each chosen to bring the mean of those chosen nearest to the mean of all."""
    features = functional.normalize(features.cpu().double())
    mean = features.mean(0)
    shortfall = torch.zeros_like(mean)
    # The nearest point to a target has the largest dot product less half its squared length.
    penalty = features.square().sum(1) / 2
    chosen = []
    for _ in range(min(count, len(features))):
        shortfall += mean
        best = int((features @ shortfall - penalty).argmax())
        shortfall -= features[best]
        penalty[best] = torch.inf
        chosen.append(best)
    return np.array(chosen, np.int64)
