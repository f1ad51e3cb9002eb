"""A view as a sparse vector: a colour histogram, joined to parts or to a pretrained network's features."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...memory import InputError
from ...memory.decoding import Pixels, Preparation
from ...memory.sources import Item
from ..models.extractor import PretrainedExtractor
from ..models.hardware import Hardware
from ..models.pretrained import Pretrained
from .estimator import Views

SIDE, BATCH = 128, 60  # a multiple of the extractor's own batch on a CPU
COLOUR_BINS, LEAST_SHARE, DARKEST_FOREGROUND = 6, 0.01, 16
CELL, CELLS, STRIDE, ORIENTATIONS = 6, 4, 4, 8
DETECTORS, SAMPLED_VIEWS, SAMPLED_PATCHES, LEAST_VIEWS_FOR_PARTS = 1000, 512, 40_000, 100
ACTIVE_SHARE = 0.1
DEFAULT_BACKBONE = "resnet18.a1_in1k"
PREPARATION = Preparation(SIDE)

Skip = Callable[[str, str], None]  # told of each file that can't be read, and why


def _refuse(file: str, reason: str) -> None:
    raise InputError(f"can't read {file}: {reason}")


@dataclass
class ImageFeatures:
    """`kind` is 'parts' or 'deep'. Parts have `arrays` that must be fitted, on training views only."""

    kind: str
    backbone: str = DEFAULT_BACKBONE
    colour_scale: float = 10.0
    preparation: Preparation = PREPARATION
    arrays: dict[str, Any] = field(default_factory=dict)

    def fit_transform(self, files: Sequence[str]) -> Views:
        if self.kind == "deep":
            return self.transform(files)
        if len(files) < LEAST_VIEWS_FOR_PARTS:
            raise InputError(
                f"parts are learned from the first {LEAST_VIEWS_FOR_PARTS} views or more: use deep features"
            )
        self.arrays["detectors"] = _fit_detectors(files, self.preparation)
        colours, shapes = map(np.concatenate, zip(*map(self._measure, _batches(files, self.preparation)), strict=True))
        self.arrays["thresholds"] = np.quantile(shapes, 1 - ACTIVE_SHARE, axis=0).astype(np.float32)
        return self._join(colours, shapes)

    def transform(self, files: Sequence[str], skip: Skip = _refuse) -> Views:
        parts = [self._join(*self._measure(pixels)) for pixels in _batches(files, self.preparation, skip)]
        return np.concatenate(parts) if parts else np.empty((0, 0), np.float32)

    def name(self, feature: int) -> str:
        centres = list(product([(2 * n + 1) * 128 // COLOUR_BINS for n in range(COLOUR_BINS)], repeat=3))
        if feature < len(centres):
            return "colour #{:02x}{:02x}{:02x}".format(*centres[feature])
        return f"{'part' if self.kind == 'parts' else 'channel'} {feature - len(centres)}"

    def _measure(self, pixels: Pixels) -> tuple[Views, Views]:
        shapes = self._parts(pixels) if self.kind == "parts" else self._deep(pixels)
        return np.array([*map(colour_histogram, pixels)]), shapes

    def _join(self, colours: Views, shapes: Views) -> Views:
        """A network's channels are cut view by view, which needs no training set."""
        cut = self.arrays["thresholds"] if self.kind == "parts" else np.quantile(shapes, 1 - ACTIVE_SHARE, 1)[:, None]
        sparse = np.where(shapes > cut, shapes, 0)
        if self.kind == "deep":
            sparse /= np.maximum(sparse.sum(1, keepdims=True), 1e-9) / (ACTIVE_SHARE * shapes.shape[1])
        return np.hstack([self.colour_scale * colours, sparse], dtype=np.float32)

    def _parts(self, pixels: Pixels) -> Views:
        """Each detector's best match, wherever it is."""
        detectors = torch.from_numpy(self.arrays["detectors"])
        return torch.stack([(patches @ detectors.T).amax(0) for patches in dense_sift(pixels)]).numpy()

    @cached_property
    def _deep(self) -> PretrainedExtractor:
        return PretrainedExtractor(
            Pretrained.named(self.backbone, SIDE), Hardware.claim("auto", torch.get_num_threads())
        )


def colour_histogram(image: Pixels) -> Views:
    """Shares of the pixels that are not nearly black, which is taken for background."""
    red, green, blue = image.reshape(-1, 3).T.astype(np.int32)
    bins = sum((channel * COLOUR_BINS >> 8) * COLOUR_BINS**power for power, channel in enumerate((blue, green, red)))
    foreground = np.maximum(np.maximum(red, green), blue) >= DARKEST_FOREGROUND
    shares = np.bincount(np.asarray(bins)[foreground], minlength=COLOUR_BINS**3) / max(foreground.sum(), 1)
    return np.where(shares < LEAST_SHARE, 0, shares).astype(np.float32)


def dense_sift(pixels: Pixels) -> Tensor:
    """Upright SIFT descriptors on a grid, of shape (images, positions, 128). Those of flat patches are near zero."""
    down, across = torch.gradient(torch.from_numpy(pixels).float().mean(3) / 255, dim=(1, 2))
    turns = torch.atan2(down, across)[:, None] * (ORIENTATIONS / (2 * torch.pi))
    apart = (turns - torch.arange(ORIENTATIONS)[:, None, None] + ORIENTATIONS / 2) % ORIENTATIONS - ORIENTATIONS / 2
    votes = (1 - apart.abs_()).relu_() * torch.hypot(down, across)[:, None]
    cells = functional.avg_pool2d(functional.avg_pool2d(votes, 2), CELL // 2, 1)
    patches = functional.unfold(cells, CELLS, dilation=CELL // 2, stride=STRIDE // 2).transpose(1, 2)
    clipped = functional.normalize(patches, dim=2, eps=0.02).clamp_(max=0.2)
    return functional.normalize(clipped, dim=2, eps=0.5)


def _fit_detectors(files: Sequence[str], preparation: Preparation) -> Views:
    from sklearn.cluster import MiniBatchKMeans

    random = np.random.default_rng(0)
    sample = [files[at] for at in random.permutation(len(files))[:SAMPLED_VIEWS]]
    patches = torch.cat([dense_sift(pixels).flatten(0, 1) for pixels in _batches(sample, preparation)])
    patches = patches[patches.norm(dim=1) > 0.99]
    if len(patches) < DETECTORS:
        raise InputError("these views have too little detail to learn parts from")
    chosen = patches.numpy()[random.permutation(len(patches))[:SAMPLED_PATCHES]]
    centres = (
        MiniBatchKMeans(DETECTORS, init="random", n_init=1, max_iter=5, random_state=0).fit(chosen).cluster_centers_
    )
    return functional.normalize(torch.from_numpy(centres)).numpy()


def _batches(files: Sequence[str], preparation: Preparation, skip: Skip = _refuse) -> Iterator[Pixels]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(0, len(files), BATCH):
            part, images = files[start : start + BATCH], []
            views = pool.map(lambda file: Item(file, None, file).view(preparation), part)
            for file, view in zip(part, views, strict=True):
                if isinstance(view, str):
                    skip(file, view)
                else:
                    images.append(view.pixels)
            if images:
                yield np.stack(images)
