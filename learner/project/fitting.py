"""A project's classifier: the discriminant, with a calibrated confidence and a flag for the unfamiliar."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ...evaluation.metrics import Labels
from ...memory.near_copies import Positions
from ..models.discriminant import Floats, Moments
from .cross_validation import left_out_distances
from .dataset import Roster

FALSE_ALARMS = 0.03
RIVALS = 20  # the classes beyond these have no weight in an image's doubt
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
    """Of each image, by a classifier that was fitted without its group.

    `doubt` is how much likelier `predicted` is than its label. `scored` marks the images that the accuracy counts.
    """

    predicted: Labels
    doubt: Floats
    scored: NDArray[np.bool_]


def fit(features: Floats, roster: Roster, groups: Positions) -> tuple[Classifier, Verdicts]:
    """The classifier of all images that aren't held out, calibrated by cross-validation over `groups`."""
    labels, training, classes = roster.labels, ~roster.held_out, len(roster.classes)
    moments = Moments.of(features[training], labels[training], classes)

    # An image can be judged if its class has others outside its group, and fairly if the backbone never saw that group.
    _, in_class = np.unique(groups * classes + labels, return_inverse=True)
    judged = moments.counts[labels] > np.bincount(in_class, training)[in_class]
    fair = judged & ~np.isin(groups, groups[roster.tuned_on])
    tested = np.isin(labels, labels[fair & ~training])
    scored = fair & (~training | ~tested) & (classes > 1)
    # Held-out images have a say in the calibration only if fine-tuning has used up the others.
    calibrating = fair if roster.tuned_on.any() else fair & training
    calibrating = calibrating if calibrating.any() else judged
    sampled = calibrating & (calibrating.cumsum() <= min(MOST_CALIBRATED, MOST_CALIBRATED_LOGITS // classes))

    predicted, own = np.empty(len(labels), np.int64), np.empty(len(labels))
    nearest, sample = np.empty((len(labels), min(RIVALS, classes))), np.empty((sampled.sum(), classes))
    place_in_sample = sampled.cumsum() - 1
    for rows, distances in left_out_distances(moments, features, labels, training, groups):
        predicted[rows], own[rows] = distances.argmin(1), distances[np.arange(len(rows)), labels[rows]]
        nearest[rows] = np.partition(distances, nearest.shape[1] - 1)[:, : nearest.shape[1]]
        sample[place_in_sample[rows[sampled[rows]]]] = distances[sampled[rows]]

    temperature = _temperature(-sample, (predicted == labels)[sampled])
    least = nearest.min(1)
    reach = np.quantile(least[calibrating], 1 - FALSE_ALARMS, method="higher") if calibrating.any() else np.inf
    doubt = np.zeros(len(labels), np.float32)
    odds = np.exp((least[judged, None] - nearest[judged]) / temperature)
    doubt[judged] = (1 - np.exp((least[judged] - own[judged]) / temperature)) / odds.sum(1)
    parts = (np.array(part / temperature, np.float32, order="C") for part in (*moments.classifier(), reach))
    return Classifier(*parts), Verdicts(predicted, doubt, scored)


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
