"""When a project answers "unsure": thresholds on its confidence, set from its out-of-fold predictions."""

from math import ceil
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ...evaluation.class_metrics import Answers
from ...evaluation.metrics import Floats
from ...memory import InputError
from ...memory.decoding import Preparation
from ...memory.near_copies import Positions
from ..inference.predictor import is_blank
from ..inference.saved_model import Thresholds
from .dataset import DatasetVersion
from .fitting import Fitted
from .stored_images import StoredImages

NEVER = 1.0  # no confidence is above it
SAMPLED_FOR_BLANKS = 50


class OperatingPoint(BaseModel):
    """At most the share `miss` of defects may pass as the class `good`. Or else the share `precision` of all answers
    must be right."""

    good: str | None = None
    miss: float | None = None
    precision: float | None = None

    @classmethod
    def checked(cls, good: str | None, miss: float | None, precision: float | None) -> Self:
        if bool(good) != (miss is not None) or (miss is None) == (precision is None):
            raise InputError("give --good CLASS with --miss SHARE, or else --precision SHARE")
        for name, share, example in ("--miss", miss, "0.05 or 5%"), ("--precision", precision, "0.95 or 95%"):
            if share is not None and not 0 < share < 1:
                raise InputError(f"{name} must be above 0 and below 1, such as {example}")
        return cls(good=good or None, miss=miss, precision=precision)

    @property
    def risk(self) -> float:
        return self.miss or 1 - (self.precision or 0)

    def in_words(self) -> str:
        if self.good:
            return f"at most {100 * self.risk:g}% of defects may pass as {self.good!r}"
        return f"at least {100 * (1 - self.risk):g}% of answers must be right"


def thresholds_for(
    point: OperatingPoint, fitted: Fitted, dataset: DatasetVersion, groups: Positions
) -> tuple[Thresholds, Answers, str | None]:
    """The most lenient thresholds that meet `point`, what they do with the project's images, and why if none does."""
    rows, good = fitted.for_choices, dataset.classes.index(point.good) if point.good else None
    labels, predicted, groups = dataset.labels[rows], fitted.out_of_fold.predicted[rows], groups[rows]
    guarded = predicted == good if point.good else np.ones(len(labels), bool)
    confidence = np.where(guarded & ~fitted.unfamiliar[rows], fitted.confidence[rows], 0)
    at_risk = labels != good if point.good else guarded
    limit = _lowest_threshold(confidence[at_risk], (predicted != labels)[at_risk], groups[at_risk], point)
    answers = Answers.of(labels, predicted, guarded & (confidence <= limit), good)
    problem = None
    if limit == NEVER:
        problem = (
            f"its confidence doesn't tell right answers from wrong ones well enough to promise that {point.in_words()}"
        )
        if (known := len(np.unique(groups[at_risk]))) < (needed := ceil(1 / point.risk - 1 - 1e-9)):
            kind = "defects" if point.good else "objects"
            problem = (
                f"promising that {point.in_words()} takes images of {needed:,} different {kind}, "
                f"and it can judge {known:,}"
            )
    return Thresholds(confidence=limit, only_for=point.good), answers, problem


def blank_warning(
    point: OperatingPoint, dataset: DatasetVersion, stored: StoredImages, preparation: Preparation
) -> list[str]:
    """Blank frames never get an answer. Features don't show which images are blank, so the counts leave that out."""
    ids = dataset.ids[dataset.labels == dataset.classes.index(point.good)] if point.good else dataset.ids
    sample = stored.pixels(ids[stored.holds(ids)][:SAMPLED_FOR_BLANKS], preparation.size, preparation.framing)
    if not (blank := sum(map(is_blank, sample))):
        return []
    return [
        f"Of {len(sample)} taught images that were checked, {blank} are so plain that they count as blank frames. "
        "Such images are always unsure, beyond the figures here."
    ]


def _lowest_threshold(confidence: Floats, wrong: NDArray[np.bool_], groups: Positions, point: OperatingPoint) -> float:
    """As in conformal risk control, the risk must be met even if one more group of the usual
    size went all wrong. Without that, it would hold on these images alone."""
    if not len(confidence):
        return NEVER
    limits, spare = np.unique(np.append(confidence, 0)), len(groups) / len(np.unique(groups))
    answered, errors = (
        len(part) - np.sort(part).searchsorted(limits, "right") for part in (confidence, confidence[wrong])
    )
    risks = (errors + spare) / ((len(confidence) if point.good else answered) + spare)
    met = limits[risks <= point.risk + 1e-12]
    return float(met[0]) if len(met) else NEVER
