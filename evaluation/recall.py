"""The half-and-half recall check (the paper's section 3.4, "When to Update")."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from .metrics import Labels, recall_by_class

Images = TypeVar("Images")


@dataclass(frozen=True)
class RecallCheck:
    """`missed` holds, for each class with misses, their positions among its images that were checked."""

    recall: dict[str, float] = field(default_factory=dict)
    missed: dict[str, list[int]] = field(default_factory=dict)

    def forgotten(self, threshold: float) -> list[str]:
        """The classes whose recall is below the threshold: worst first, and the older first among equals."""
        return sorted((name for name in self.recall if self.recall[name] < threshold), key=self.recall.__getitem__)


def check_recall(
    predict: Callable[[Images], Labels], images: Images, labels: Labels, classes: Sequence[str]
) -> RecallCheck:
    predicted = predict(images)
    wrong = predicted != labels
    missed = {classes[label]: np.flatnonzero(wrong[labels == label]).tolist() for label in np.unique(labels[wrong])}
    return RecallCheck(recall_by_class(predicted, labels, classes), missed)
