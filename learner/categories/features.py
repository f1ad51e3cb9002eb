"""A view as a sparse vector: a colour histogram, joined to parts or to a pretrained network's features."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ...memory import InputError
from ...memory.decoding import Pixels, Preparation
from ...memory.sources import Item
from ..host import allowed_cores
from ..inference.predictor import Extractor
from ..models.backbone_cache import cached_backbone
from ..models.engine import Engine
from .estimator import Views
from .sift import dense_sift

SIDE, BATCH = 128, 64
COLOUR_BINS, LEAST_SHARE, DARKEST_FOREGROUND = 6, 0.01, 16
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
        return np.stack([(dense_sift(image) @ self.arrays["detectors"].T).max(0) for image in pixels])

    @cached_property
    def _deep(self) -> Extractor:
        """Exact, as a small change can move a channel across the cut."""
        return Engine("auto", None, exact=True, tell=warnings.warn).extractor(cached_backbone(self.backbone, SIDE))


def colour_histogram(image: Pixels) -> Views:
    """Shares of the pixels that are not nearly black, which is taken for background."""
    red, green, blue = image.reshape(-1, 3).T.astype(np.int32)
    bins = sum((channel * COLOUR_BINS >> 8) * COLOUR_BINS**power for power, channel in enumerate((blue, green, red)))
    foreground = np.maximum(np.maximum(red, green), blue) >= DARKEST_FOREGROUND
    shares = np.bincount(np.asarray(bins)[foreground], minlength=COLOUR_BINS**3) / max(foreground.sum(), 1)
    return np.where(shares < LEAST_SHARE, 0, shares).astype(np.float32)


def _fit_detectors(files: Sequence[str], preparation: Preparation) -> Views:
    from sklearn.cluster import MiniBatchKMeans

    random = np.random.default_rng(0)
    sample = [files[at] for at in random.permutation(len(files))[:SAMPLED_VIEWS]]
    patches = np.concatenate([dense_sift(image) for pixels in _batches(sample, preparation) for image in pixels])
    patches = patches[np.linalg.norm(patches, axis=1) > 0.99]
    if len(patches) < DETECTORS:
        raise InputError("these views have too little detail to learn parts from")
    chosen = patches[random.permutation(len(patches))[:SAMPLED_PATCHES]]
    centres = (
        MiniBatchKMeans(DETECTORS, init="random", n_init=1, max_iter=5, random_state=0).fit(chosen).cluster_centers_
    )
    return centres / np.linalg.norm(centres, axis=1, keepdims=True)


def _batches(files: Sequence[str], preparation: Preparation, skip: Skip = _refuse) -> Iterator[Pixels]:
    with ThreadPoolExecutor(allowed_cores()) as pool:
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
