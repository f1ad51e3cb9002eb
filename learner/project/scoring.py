"""A saved model's score on labelled images."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...evaluation.class_metrics import Answers, Metrics, class_metrics
from ...memory import Source
from ...memory.decoding import Tones
from ...memory.findings import skipped
from ...memory.sources import Item
from ..inference.predictor import Predictor, Seen
from ..inference.saved_model import ModelDescription
from .groups import find_groups
from .inputs import respelled


class _Scored(NamedTuple):
    label: str
    item: Item
    seen: Seen


def evaluate(predictor: Predictor, source: Source, learned: Collection[int]) -> Metrics:
    """On the source's test split, if it has one. `learned` has the ids of the model's training images."""
    description = predictor.model.description
    source, classes = respelled(source, description.classes), set(description.classes)
    labelled = [(name, item) for name, items in source.classes.items() for item in items]
    labelled = [(name, item) for name, item in labelled if item.split == "test"] or labelled
    results = predictor.look_at([item for _, item in labelled], 1)
    images = [_Scored(*pair, seen) for pair, seen in zip(labelled, results, strict=True)]
    unreadable = {each.item.origin: error for each in images if (error := each.seen.prediction.error)}
    images = [each for each in images if not each.seen.prediction.error]

    metrics = _metrics([each for each in images if each.label in classes], description)
    notes = metrics.notes = [*source.notes, *skipped(unreadable), f"Computed on {predictor.extractor.place}."]
    for kind, taught in ("taught", True), ("untaught", False):
        if flags := [each.seen.prediction.unfamiliar for each in images if (each.label in classes) == taught]:
            notes.append(f"Flagged as unfamiliar: {flags.count(True):,} of {len(flags):,} images of {kind} classes.")
    if len(classes) == 1:
        notes.append("The model has one class, which can't be told from anything, so there is no accuracy.")
    elif known := sum(_id(each, description.preparation.tones) in learned for each in images):
        notes.append(f"The model has learned from {known:,} of these images, so the score flatters it.")
    return metrics


def _metrics(images: list[_Scored], description: ModelDescription) -> Metrics:
    if not images or len(classes := description.classes) == 1:
        return Metrics()
    number = {name: label for label, name in enumerate(classes)}
    labels = np.array([number[each.label] for each in images])
    predicted = np.array([number[each.seen.prediction.likeliest] for each in images])
    features, given = np.array([each.seen.features for each in images]), np.array([each.item.group for each in images])
    metrics = class_metrics(classes, labels, predicted, find_groups(features, labels, given))
    metrics.classes = {name: entry for name, entry in metrics.classes.items() if entry.scored}
    if thresholds := description.thresholds:
        unsure = np.array([each.seen.prediction.unsure for each in images])
        good = number[thresholds.only_for] if thresholds.only_for else None
        metrics.answers = Answers.of(labels, predicted, unsure, good)
    return metrics


def _id(image: _Scored, tones: Tones) -> int | None:
    if image.seen.digest:
        return image.seen.digest
    record = image.item.read(tones)
    return None if isinstance(record, str) else record.digest
