"""A saved model at work on images."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image, ImageStat

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels
from ...memory.sources import Item
from ...memory.sources.items import View
from ..prefetch import prefetched
from ..progress import Observer
from .saved_model import SavedModel

LEAST_PORTION = 64
BLANK_SPREAD = 3.0  # of 255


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
    """`top` has the likeliest labels and their confidences. An image that can't be read has only an `error`.

    Where the model's operating point leaves it `unsure`, there is no `label`. `model` is the model's version.
    """

    path: str
    label: str | None = None
    confidence: float | None = None
    unfamiliar: bool | None = None
    top: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    unsure: bool | None = None
    model: str | None = None

    @property
    def likeliest(self) -> str:
        """Even if it is unsure."""
        return next(iter(self.top))


class Seen(NamedTuple):
    """`digest` is the id that the image would have in a store, where decoding it has shown that."""

    prediction: Prediction
    features: Floats | None = None
    digest: int | None = None


def is_blank(square: Pixels) -> bool:
    """Whether it shows nothing but one colour and a little noise, as from a covered or dead camera."""
    return max(ImageStat.Stat(Image.fromarray(square)).stddev) < BLANK_SPREAD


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
                    yield self._seen(item, view, features, top)
                self.observer.advance(len(part))

    def look_at_one(self, item: Item, top: int) -> Seen:
        """The same for a single item, in the caller's thread."""
        view = item.view(self.model.description.preparation, self.exact)
        return self._seen(item, view, iter([] if isinstance(view, str) else self.extractor(view.pixels[None])), top)

    def _seen(self, item: Item, view: View | str, coming: Iterator[Floats], top: int) -> Seen:
        """A readable image's features are the next of `coming`."""
        if isinstance(view, str):
            return Seen(Prediction(item.path, error=view, model=self.model.version))
        features, description = next(coming), self.model.description
        shares, unfamiliar = self.model.classifier.judge(features)
        best = self.model.likeliest(shares, top)
        label, confidence = next(iter(best.items()))
        unfamiliar = unfamiliar or is_blank(view.pixels)
        unsure = bool(description.thresholds and description.thresholds.is_unsure(label, confidence, unfamiliar))
        prediction = Prediction(
            item.path, None if unsure else label, confidence, unfamiliar, best, unsure=unsure, model=self.model.version
        )
        return Seen(prediction, features, view.digest)
