"""Fitting a project's classifier: the discriminant, calibrated by cross-validation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...evaluation.metrics import Floats, Labels
from ...memory.near_copies import Positions
from ..inference.classifier import Classifier, calibrate
from ..models.discriminant import Moments
from .cross_validation import left_out_distances
from .dataset import DatasetVersion

RIVALS = 20  # the classes beyond these have no weight in an image's label-error score
MOST_CALIBRATED, MOST_CALIBRATED_LOGITS = 5000, 2_000_000


class OutOfFold(NamedTuple):
    """A prediction for each image, by a classifier that was fitted without its group.

    `label_error` is how much likelier `predicted` is than its label, or 0 if the user has confirmed that label.
    `scored` marks those that the accuracy counts.
    """

    predicted: Labels
    label_error: Floats
    scored: NDArray[np.bool_]


class Fitted(NamedTuple):
    """`confidence` and `unfamiliar` go with the out-of-fold predictions. Choices may rest only on those that are
    `for_choices`: they are fair, and not of a test split."""

    classifier: Classifier
    out_of_fold: OutOfFold
    confidence: Floats
    unfamiliar: NDArray[np.bool_]
    for_choices: NDArray[np.bool_]


def fit(features: Floats, dataset: DatasetVersion, groups: Positions) -> Fitted:
    """The classifier of all images that aren't held out, calibrated by cross-validation over `groups`."""
    labels, training, classes = dataset.labels, ~dataset.held_out, len(dataset.classes)
    moments = Moments.of(features[training], labels[training], classes)

    # An image can be judged if its class has others outside its group, and fairly if the backbone never saw that group.
    _, in_class = np.unique(groups * classes + labels, return_inverse=True)
    judged = moments.counts[labels] > np.bincount(in_class, training)[in_class]
    fair = judged & ~np.isin(groups, groups[dataset.tuned_on])
    tested = np.isin(labels, labels[fair & ~training])
    scored = fair & (~training | ~tested) & (classes > 1)
    # Held-out images have a say in the calibration only if fine-tuning has used up the others.
    calibrating = fair if dataset.tuned_on.any() else fair & training
    calibrating = calibrating if calibrating.any() else judged
    sampled = calibrating & (calibrating.cumsum() <= min(MOST_CALIBRATED, MOST_CALIBRATED_LOGITS // classes))

    predicted, own = np.empty(len(labels), np.int64), np.empty(len(labels))
    nearest, sample = np.empty((len(labels), min(RIVALS, classes))), np.empty((sampled.sum(), classes))
    place_in_sample = sampled.cumsum() - 1
    for rows, distances in left_out_distances(moments, features, labels, training, groups):
        predicted[rows], own[rows] = distances.argmin(1), distances[np.arange(len(rows)), labels[rows]]
        nearest[rows] = np.partition(distances, nearest.shape[1] - 1)[:, : nearest.shape[1]]
        sample[place_in_sample[rows[sampled[rows]]]] = distances[sampled[rows]]

    least = nearest.min(1)
    calibration = calibrate(-sample, (predicted == labels)[sampled], least[calibrating])
    temperature = calibration.temperature
    label_error, confidence = np.zeros(len(labels), np.float32), np.zeros(len(labels))
    odds = np.exp((least[judged, None] - nearest[judged]) / temperature)
    confidence[judged] = 1 / odds.sum(1)
    label_error[judged] = (1 - np.exp((least[judged] - own[judged]) / temperature)) * confidence[judged]
    label_error[dataset.confirmed] = 0
    classifier, unfamiliar = (
        Classifier.calibrated(*moments.classifier(), calibration),
        least > calibration.novelty_threshold,
    )
    return Fitted(classifier, OutOfFold(predicted, label_error, scored), confidence, unfamiliar, fair & training)
