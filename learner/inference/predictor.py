"""A saved model at work on images."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels
from ...memory.sources import Item
from ...memory.sources.items import View
from ..prefetch import prefetched
from ..progress import Observer
from .saved_model import SavedModel

LEAST_PORTION = 64


class Extractor(Protocol):
    """Gives the features of images that are already squares, of shape (count, size, size, 3).

    `place` names its device and number format.
    """

    batch_size: int
    place: str

    def __call__(self, pixels: Pixels) -> Floats: ...


def portions(extractor: Extractor, images: int) -> list[slice]:
    """As many images at a time as are worth decoding together."""
    size = extractor.batch_size * ceil(LEAST_PORTION / extractor.batch_size)
    return [slice(start, start + size) for start in range(0, images, size)]


@dataclass(frozen=True)
class Prediction:
    """`top` has the likeliest labels and their confidences. An image that can't be read has only an `error`."""

    path: str
    label: str | None = None
    confidence: float | None = None
    unfamiliar: bool | None = None
    top: dict[str, float] = field(default_factory=dict)
    error: str | None = None


class Seen(NamedTuple):
    """`digest` is the id that the image would have in a store, where decoding it has shown that."""

    prediction: Prediction
    features: Floats | None = None
    digest: int | None = None


@dataclass(frozen=True)
class Predictor:
    """With `exact`, large photos are fully decoded."""

    model: SavedModel
    extractor: Extractor
    threads: int
    exact: bool
    observer: Observer

    def look_at(self, items: list[Item], top: int) -> Iterator[Seen]:
        """Each item's prediction in turn, with its `top` likeliest labels."""
        preparation = self.model.description.preparation
        self.observer.begin(f"Looking at {len(items):,} images on {self.extractor.place}", len(items))
        with ThreadPoolExecutor(self.threads) as decoders:

            def decoded(part: list[Item]) -> list[View | str]:
                return list(decoders.map(lambda item: item.view(preparation, self.exact), part))

            for part, views in prefetched(decoded, [items[rows] for rows in portions(self.extractor, len(items))]):
                readable = [view.pixels for view in views if not isinstance(view, str)]
                features: Iterator[Floats] = iter(self.extractor(np.array(readable)) if readable else [])
                for item, view in zip(part, views, strict=True):
                    if isinstance(view, str):
                        yield Seen(Prediction(item.path, error=view))
                    else:
                        row = next(features)
                        yield Seen(self._judge(item.path, row, top), row, view.digest)
                self.observer.advance(len(part))

    def _judge(self, path: str, features: Floats, top: int) -> Prediction:
        shares, unfamiliar = self.model.classifier.judge(features)
        classes, ranked = self.model.description.classes, np.argsort(-shares, kind="stable")[:top]
        best = {classes[label]: float(shares[label]) for label in ranked}
        return Prediction(path, classes[ranked[0]], float(shares[ranked[0]]), unfamiliar, best)
