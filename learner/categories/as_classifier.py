"""A category learner as a classifier on a network's frozen features, with one category for each class."""

import numpy as np
from numpy.typing import NDArray

from . import LEARNERS
from .estimator import Views

MOST_EXEMPLARS = 10_000  # the SVM holds the products of all pairs


def classify(name: str, exemplars: Views, counts: list[int], features: Views, seed: int) -> NDArray[np.int64]:
    """Fit on `exemplars`, which has `counts` of each class in turn, and give the top class for `features`."""
    labels = np.repeat(np.arange(len(counts)), counts)
    kept = np.concatenate([np.arange(count) for count in counts]) < max(1, MOST_EXEMPLARS // len(counts))
    centre, spread = exemplars.mean(0), exemplars.std(0) + 1e-6

    def sparse(values: Views) -> Views:
        """A feature is active where it is above its mean."""
        return np.maximum(values - centre, 0) / spread

    learner = LEARNERS[name]().set_params(seed=seed)
    if "balanced" in learner.get_params():  # among many classes, plain accuracy gains nothing from finding one
        learner.set_params(balanced=True)
    training = sparse(exemplars[kept])
    learner.fit(training, labels[kept, None] == np.arange(len(counts)))
    # A category that found no use for a negative node says yes to everything, and would win every image.
    undecided = np.ptp(learner.decision_function(training), axis=0) == 0
    return np.where(undecided, -np.inf, learner.decision_function(sparse(features))).argmax(1)
