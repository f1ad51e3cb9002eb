"""One whole model at work: on images to name, and on labelled ones to score."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ...evaluation.standing import Standing, tally
from ...memory import Source
from ...memory.findings import skipped
from ...memory.sources import Item
from ..discriminant import Floats
from ..progress import Observer
from .classifier import Classifier
from .lessons import respelled
from .roster import Roster

if TYPE_CHECKING:
    from ..extractor import Extractor


@dataclass(frozen=True)
class Prediction:
    """`top` has the likeliest labels and their confidences. An image that can't be read has only an `error`."""

    path: str
    label: str | None = None
    confidence: float | None = None
    unfamiliar: bool | None = None
    top: dict[str, float] = field(default_factory=dict)
    error: str | None = None


@dataclass(frozen=True)
class Predictor:
    classes: list[str]
    classifier: Classifier
    extractor: "Extractor"
    threads: int
    observer: Observer

    def predict(self, items: list[Item], top: int) -> list[Prediction]:
        return [prediction for prediction, _ in self._look_at(items, top)]

    def evaluate(self, source: Source, roster: Roster) -> Standing:
        source, number = respelled(source, self.classes), {name: n for n, name in enumerate(self.classes)}
        labelled = [(name, item) for name, items in source.classes.items() for item in items]
        labelled = [(name, item) for name, item in labelled if item.split == "test"] or labelled
        read, unreadable, learned = [], {}, 0
        for (name, item), (found, digest) in zip(labelled, self._look_at([i for _, i in labelled], 1), strict=True):
            if found.error:
                unreadable[item.origin] = found.error
            else:
                read.append((name, found))
                learned += digest in roster.entries and not roster.entries[digest].held_out
        pairs = [(number[name], number[str(found.label)]) for name, found in read if name in number]
        standing = tally(self.classes, *np.array(pairs, np.int64).reshape(-1, 2).T)
        standing.classes = {name: entry for name, entry in standing.classes.items() if entry.scored}
        notes = standing.notes = source.notes + skipped(unreadable)
        for kind, taught in ("taught", True), ("untaught", False):
            if flags := [found.unfamiliar for name, found in read if (name in number) == taught]:
                notes.append(
                    f"Flagged as unfamiliar: {flags.count(True):,} of {len(flags):,} images of {kind} classes."
                )
        if learned:
            notes.append(f"The project has learned from {learned:,} of these images, so the score flatters it.")
        return standing

    def _look_at(self, items: list[Item], top: int) -> Iterator[tuple[Prediction, int]]:
        """Each image's prediction and digest."""
        self.observer.begin(f"Looking at {len(items):,} images", len(items))
        with ThreadPoolExecutor(self.threads) as decoders:
            for part in (items[rows] for rows in self.extractor.portions(len(items))):
                views = list(decoders.map(lambda item: item.view(self.extractor.image_size), part))
                features = iter(self.extractor(np.array([view.pixels for view in views if not isinstance(view, str)])))
                for item, view in zip(part, views, strict=True):
                    if isinstance(view, str):
                        yield Prediction(item.path, error=view), -1
                    else:
                        yield self._judge(item.path, next(features), top), view.digest
                self.observer.advance(len(part))

    def _judge(self, path: str, features: Floats, top: int) -> Prediction:
        shares, unfamiliar = self.classifier.judge(features)
        best = {self.classes[label]: float(shares[label]) for label in np.argsort(-shares, kind="stable")[:top]}
        return Prediction(path, *next(iter(best.items())), unfamiliar, best)
