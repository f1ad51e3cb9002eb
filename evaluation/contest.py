"""Whether one classifier beats another on the same images, by more than luck."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .metrics import Floats, Labels

RESAMPLES = 200


class Contest(NamedTuple):
    """Both macro-F1s in percent, and the standard error of their difference."""

    before: float
    after: float
    error: float
    is_less_accurate: bool

    @property
    def is_won(self) -> bool:
        return self.after - self.before > self.error and not self.is_less_accurate


def contest(labels: Labels, before: Labels, after: Labels, groups: NDArray[np.int64]) -> Contest:
    """`before` and `after` are predictions. The error comes from resampling whole groups."""
    numbers, random = np.unique(groups, return_inverse=True)[1], np.random.default_rng(0)
    count, gains = numbers.max() + 1, []
    for _ in range(RESAMPLES):
        weights = np.bincount(random.integers(count, size=count), minlength=count)[numbers]
        gains.append(_macro_f1(labels, after, weights) - _macro_f1(labels, before, weights))
    scores = _macro_f1(labels, before, np.ones(len(labels))), _macro_f1(labels, after, np.ones(len(labels)))
    return Contest(*scores, float(np.std(gains)), bool((after == labels).sum() < (before == labels).sum()))


def _macro_f1(labels: Labels, predicted: Labels, weights: Floats | NDArray[np.int64]) -> float:
    classes = max(labels.max(), predicted.max()) + 1
    images, named = np.bincount(labels, weights, classes), np.bincount(predicted, weights, classes)
    recognised = np.bincount(labels, weights * (labels == predicted), classes)
    return 100 * float((2 * recognised[images > 0] / (images + named)[images > 0]).mean())
