"""A linear classifier with a calibrated confidence, and a flag for unfamiliar images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...evaluation.metrics import Calibration, Floats

FALSE_ALARMS = 0.03
TEMPERATURES = np.geomspace(1 / 16, 4096, 65)


@dataclass(frozen=True)
class Classifier:
    """An image's novelty is half of x'·`precision`·x, less its largest logit.

    For a linear discriminant, that is half the squared Mahalanobis distance to the nearest class's mean. Any other
    classifier has a `precision` of zeros, so that a low top logit is what marks an image as unfamiliar.
    """

    weights: Floats
    offsets: Floats
    precision: Floats
    novelty_threshold: Floats

    @classmethod
    def calibrated(cls, weights: Floats, offsets: Floats, precision: Floats, calibration: Calibration) -> "Classifier":
        parts = weights, offsets, precision, calibration.novelty_threshold
        return cls(*(np.array(part / calibration.temperature, np.float32, order="C") for part in parts))

    def judge(self, features: Floats) -> tuple[Floats, bool]:
        """One image's probabilities, and whether it is unfamiliar."""
        # einsum, as BLAS's idle threads would slow the backbone's.
        logits = np.einsum("cf,f->c", self.weights, features).astype(np.float64) + self.offsets
        novelty = (np.einsum("fg,g->f", self.precision, features) * features).sum() / 2 - logits.max()
        odds = np.exp(logits - logits.max())
        return odds / odds.sum(), bool(novelty > self.novelty_threshold)


def calibrate(logits: Floats, right: NDArray[np.bool_], novelty: Floats) -> Calibration:
    """From images that the classifier has not learned: some images' logits and whether their top class is right, and
    the novelty of these or of more."""
    threshold = np.quantile(novelty, 1 - FALSE_ALARMS, method="higher") if len(novelty) else np.inf
    return Calibration(_temperature(logits, right), float(threshold))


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
