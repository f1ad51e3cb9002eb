"""Accuracy and recall. A label is a class's position in the taught order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]
Floats = NDArray[np.floating]


@dataclass(frozen=True)
class Calibration:
    """Logits are divided by `temperature`. An image whose novelty is over `novelty_threshold` is unfamiliar."""

    temperature: float
    novelty_threshold: float


@dataclass(frozen=True)
class Score:
    """Accuracy in percent, and each class's recall as a fraction, for each kind of inference. `top5` is CNN's."""

    accuracy: dict[str, float]
    recall: dict[str, dict[str, float]]
    top5: float | None = None
    calibration: Calibration | None = None


def recall_by_class(predicted: Labels, labels: Labels, classes: Sequence[str]) -> dict[str, float]:
    """Classes without images have no recall, and are left out."""
    images = np.bincount(labels, minlength=len(classes))
    hits = np.bincount(labels[predicted == labels], minlength=len(classes))
    return {name: float(hit / count) for name, hit, count in zip(classes, hits, images, strict=True) if count}


def score(predictions: Mapping[str, Labels], labels: Labels, classes: Sequence[str]) -> Score:
    return Score(
        {kind: 100 * int((predicted == labels).sum()) / len(labels) for kind, predicted in predictions.items()},
        {kind: recall_by_class(predicted, labels, classes) for kind, predicted in predictions.items()},
    )
