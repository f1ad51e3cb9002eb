"""A project's classifier: the discriminant, with a calibrated confidence and a flag for the unfamiliar."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...evaluation.metrics import Labels
from ..discriminant import Floats, Moments
from .roster import Roster

FOLDS = 5
FALSE_ALARMS = 0.03
RIVALS = 20  # the classes beyond these have no weight in an image's doubt
ROWS_AT_ONCE = 1024
TEMPERATURES = np.geomspace(0.25, 4096, 57)
MOST_CALIBRATED, MOST_CALIBRATED_LOGITS = 5000, 2_000_000


@dataclass(frozen=True)
class Classifier:
    """An image is unfamiliar beyond `reach`: half a squared Mahalanobis distance from the nearest class's mean."""

    weights: Floats
    offsets: Floats
    precision: Floats
    reach: Floats

    def judge(self, features: Floats) -> tuple[Floats, bool]:
        """One image's probabilities, and whether it is unfamiliar. einsum, as BLAS's idle threads slow torch's."""
        logits = np.einsum("cf,f->c", self.weights, features).astype(np.float64) + self.offsets
        distance = (np.einsum("fg,g->f", self.precision, features) * features).sum() / 2 - logits.max()
        return softmax(logits), bool(distance > self.reach)


class Verdicts(NamedTuple):
    """Of each image, by a classifier that was fitted without it. `doubt` is how much likelier `predicted` is than its
    label, and is 0 for an image that is all there is of its class."""

    predicted: Labels
    doubt: Floats


def fit(features: Floats, roster: Roster, tuned: bool) -> tuple[Classifier, Verdicts]:
    """If the backbone was `tuned` on the training images, only the held-out ones can show how sure to be."""
    labels, training, classes = roster.labels, ~roster.held_out, len(roster.classes)
    folds = np.full(len(labels), FOLDS)
    folds[np.flatnonzero(training)[np.argsort(labels[training], kind="stable")]] = np.arange(training.sum()) % FOLDS
    by_fold = [Moments.of(features[folds == fold], labels[folds == fold], classes) for fold in range(FOLDS)]
    moments = reduce(Moments.joined, by_fold)

    judged = ~training | (moments.counts[labels] > 1)  # each fold leaves it another image of its class
    fair = judged & ~training if tuned and not training.all() else judged
    calibrated = np.flatnonzero(fair)[: min(MOST_CALIBRATED, MOST_CALIBRATED_LOGITS // classes)]

    rivals = np.empty((len(labels), min(RIVALS, classes)), np.int64)
    logits, distance, sample = np.empty(rivals.shape), np.empty(len(labels)), np.empty((len(calibrated), classes))
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        rest = moments if fold == FOLDS else moments.without(by_fold[fold])
        fitted = _classifier(rest if rest.counts.any() else moments)
        for part in np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1):
            scores = features[part] @ fitted.weights.T + fitted.offsets
            best = np.argpartition(scores, -rivals.shape[1])[:, -rivals.shape[1] :]  # for one rank, it is vectorised
            rivals[part] = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
            logits[part] = np.take_along_axis(scores, rivals[part], 1)
            distance[part] = (features[part] @ fitted.precision * features[part]).sum(1) / 2 - logits[part, 0]
            sample[np.isin(calibrated, part)] = scores[np.isin(part, calibrated)]

    temperature = _temperature(sample, (rivals[:, 0] == labels)[calibrated])
    reach = np.quantile(distance[fair], 1 - FALSE_ALARMS, method="higher") if fair.any() else np.inf
    shares = softmax(logits / temperature, 1)
    doubt = judged * (shares[:, 0] - (shares * (rivals == labels[:, None])).sum(1))
    return _classifier(moments, temperature, float(reach)), Verdicts(rivals[:, 0].copy(), doubt.astype(np.float32))


def _classifier(moments: Moments, temperature: float = 1.0, reach: float = np.inf) -> Classifier:
    return Classifier(*(np.array(part / temperature, np.float32, order="C") for part in (*moments.classifier(), reach)))


def _temperature(logits: Floats, right: np.ndarray) -> float:
    """The one under which the top class's probability best predicts whether it is right.

    With Platt's targets, a few images without a mistake don't pass for certainty.
    """
    if not len(right):
        return float(TEMPERATURES[-1])
    targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 0)
    gaps = (logits - logits.max(1, keepdims=True)).astype(np.float32)

    def loss(temperature: float) -> float:
        top = (1 / np.exp(gaps / np.float32(temperature)).sum(1, np.float64)).clip(1e-9, 1 - 1e-9)
        return -(targets * np.log(top) + (1 - targets) * np.log1p(-top)).sum()

    return float(min(TEMPERATURES, key=loss))
