"""Update policies: which exemplars train, and which classes get new ones (the paper's section 3.4)."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from ..evaluation import RecallCheck
from .training.exemplars import ByClass, split_in_half


@dataclass(frozen=True)
class Review:
    """What is known after the check, which is empty if no exemplars were held out. `seed` is for random choices."""

    task: int
    old_classes: list[str]
    check: RecallCheck
    threshold: float
    seed: int = 0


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
class RepairUpdate(RecallUpdate):
    """Checks and swaps once `check_after` of a task's steps are done, so that the rest can mend what was forgotten.

    With the `choice` random, it draws for as many classes as the check found, but at random. That is the control.
    """

    check_after: Annotated[float, Field(gt=0, lt=1)] = 0.2
    choice: Literal["recall", "random"] = "recall"

    def choose(self, review: Review) -> list[str]:
        forgotten = super().choose(review)
        if self.choice == "recall":
            return forgotten
        shuffled = np.random.default_rng(review.seed).permutation(len(review.old_classes))
        return [review.old_classes[at] for at in shuffled[: len(forgotten)]]


@dataclass
class StreamUpdate(Update):
    """Refreshes the exemplars during training, in which a new class comes up `new_weight` times as often as an old."""

    new_weight: PositiveFloat = 1.7
