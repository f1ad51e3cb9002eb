"""One whole model at work: on images to name, and on labelled ones to score."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...evaluation.class_metrics import Standing, tally
from ...memory import Source
from ...memory.decoding import Preparation
from ...memory.findings import skipped
from ...memory.sources import Item
from ..models.discriminant import Floats
from ..progress import Observer
from ..project.dataset import Roster
from ..project.fitting import Classifier
from ..project.groups import find_groups
from ..project.inputs import respelled

if TYPE_CHECKING:
    from ..models.engine import Engine
    from ..models.extractor import Extractor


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
    prediction: Prediction
    features: Floats | None = None
    digest: int | None = None


@dataclass(frozen=True)
class Predictor:
    classes: list[str]
    classifier: Classifier
    preparation: Preparation
    extractor: "Extractor"
    engine: "Engine"
    observer: Observer

    def predict(self, items: list[Item], top: int) -> list[Prediction]:
        return [seen.prediction for seen in self._look_at(items, top)]

    def evaluate(self, source: Source, roster: Roster) -> Standing:
        source = respelled(source, self.classes)
        labelled = [(name, item) for name, items in source.classes.items() for item in items]
        labelled = [(name, item) for name, item in labelled if item.split == "test"] or labelled
        looked = [
            (*pair, seen) for pair, seen in zip(labelled, self._look_at([i for _, i in labelled], 1), strict=True)
        ]
        unreadable = {item.origin: seen.prediction.error for _, item, seen in looked if seen.prediction.error}
        looked = [(name, item, seen) for name, item, seen in looked if not seen.prediction.error]
        standing, classes = self._scored(looked), set(self.classes)
        notes = standing.notes = source.notes + skipped(unreadable)
        for kind, taught in ("taught", True), ("untaught", False):
            if flags := [seen.prediction.unfamiliar for name, _, seen in looked if (name in classes) == taught]:
                notes.append(
                    f"Flagged as unfamiliar: {flags.count(True):,} of {len(flags):,} images of {kind} classes."
                )
        entries = (roster.entries.get(seen.digest or self._digest(item)) for _, item, seen in looked)
        if len(classes) == 1:
            notes.append("The project has one class, which can't be told from anything, so there is no accuracy.")
        elif learned := sum(not entry.held_out for entry in entries if entry):
            notes.append(f"The project has learned from {learned:,} of these images, so the score flatters it.")
        return standing

    def _scored(self, looked: list[tuple[str, Item, Seen]]) -> Standing:
        number = {name: label for label, name in enumerate(self.classes)}
        looked = [each for each in looked if each[0] in number]
        if not looked or len(number) == 1:
            return Standing()
        labels = np.array([number[name] for name, _, _ in looked])
        predicted = np.array([number[str(seen.prediction.label)] for _, _, seen in looked])
        features, given = np.array([seen.features for *_, seen in looked]), np.array([i.group for _, i, _ in looked])
        standing = tally(self.classes, labels, predicted, find_groups(features, labels, given))
        standing.classes = {name: entry for name, entry in standing.classes.items() if entry.scored}
        return standing

    def _digest(self, item: Item) -> int:
        return -1 if isinstance(record := item.read(self.preparation.tones), str) else record.digest

    def _look_at(self, items: list[Item], top: int) -> Iterator[Seen]:
        self.observer.begin(f"Looking at {len(items):,} images", len(items))
        with ThreadPoolExecutor(self.engine.threads) as decoders, self.engine.computing():
            for part in (items[rows] for rows in self.extractor.portions(len(items))):
                views = list(decoders.map(lambda item: item.view(self.preparation, self.engine.exact), part))
                features = iter(self.extractor(np.array([view.pixels for view in views if not isinstance(view, str)])))
                for item, view in zip(part, views, strict=True):
                    if isinstance(view, str):
                        yield Seen(Prediction(item.path, error=view))
                    else:
                        yield Seen(self._judge(item.path, row := next(features), top), row, view.digest)
                self.observer.advance(len(part))

    def _judge(self, path: str, features: Floats, top: int) -> Prediction:
        shares, unfamiliar = self.classifier.judge(features)
        best = {self.classes[label]: float(shares[label]) for label in np.argsort(-shares, kind="stable")[:top]}
        return Prediction(path, *next(iter(best.items())), unfamiliar, best)
