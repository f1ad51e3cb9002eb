"""Learners of categories that occur together, such as red and car (Kirstein, Wersing and Körner's cLVQ paper)."""

from ..catalogue import CATEGORY_LEARNERS
from .baselines import IncrementalSVM, Perceptron
from .clvq import CategoryLVQ, MarginLVQ
from .estimator import CategoryLearner

LEARNERS: dict[str, type[CategoryLearner]] = dict(
    zip(CATEGORY_LEARNERS, (CategoryLVQ, MarginLVQ, Perceptron, IncrementalSVM), strict=True)
)

__all__ = ["LEARNERS", "CategoryLVQ", "CategoryLearner", "IncrementalSVM", "MarginLVQ", "Perceptron"]
