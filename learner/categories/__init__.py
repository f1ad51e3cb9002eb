"""Learners of categories that occur together, such as red and car (Kirstein, Wersing and Körner's cLVQ paper)."""

from ..catalogue import CATEGORY_LEARNERS
from .baselines import IncrementalSVM, Perceptron
from .clvq import CategoryLVQ, MarginLVQ
from .estimator import CategoryLearner

_CLASSES: list[type[CategoryLearner]] = [CategoryLVQ, MarginLVQ, Perceptron, IncrementalSVM]
LEARNERS = dict(zip(CATEGORY_LEARNERS, _CLASSES, strict=True))

__all__ = ["LEARNERS", "CategoryLVQ", "CategoryLearner", "IncrementalSVM", "MarginLVQ", "Perceptron"]
