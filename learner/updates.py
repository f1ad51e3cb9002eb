"""Update policies: which exemplars train, and which classes get new ones (the paper's section 3.4)."""

from dataclasses import dataclass

from pydantic import PositiveFloat

from ..evaluation import RecallCheck
from .training.exemplars import ByClass, split_in_half


@dataclass(frozen=True)
class Review:
    """What is known once a task is trained. `check` is empty if no exemplars were held out."""

    task: int
    old_classes: list[str]
    check: RecallCheck
    threshold: float


class Update:
    """Trains on all exemplars and keeps them. The arguments of a subclass's constructor are its parameters."""

    def split(self, exemplars: ByClass, seed: int) -> tuple[ByClass, ByClass]:
        """The exemplars to train on, and those to check recall on."""
        return exemplars, {}

    def choose(self, review: Review) -> list[str]:
        """The classes to swap, the most urgent first: the quota may not reach the rest."""
        return []


class RecallUpdate(Update):
    def split(self, exemplars: ByClass, seed: int) -> tuple[ByClass, ByClass]:
        return split_in_half(exemplars, seed)

    def choose(self, review: Review) -> list[str]:
        return review.check.forgotten(review.threshold)


@dataclass
class StreamUpdate(Update):
    """Refreshes the exemplars during training, in which a new class comes up `new_weight` times as often as an old."""

    new_weight: PositiveFloat = 1.7
