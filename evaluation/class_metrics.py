"""How well each class is recognised, and how far the accuracy can be trusted."""

from collections import Counter
from collections.abc import Sequence
from math import sqrt
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, computed_field

from .metrics import Labels

NORMAL_95 = 1.96


class ClassMetrics(BaseModel):
    """`mistaken` counts other classes' images that were taken for this one.

    `change` is how many more of the same images are recognised than before the last change.
    """

    taught: int = 0
    scored: int = 0
    recognised: int = 0
    mistaken: int = 0
    taken_for: dict[str, int] = {}
    change: int = 0
    new: bool = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def recall(self) -> float | None:
        return self.recognised / self.scored if self.scored else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def precision(self) -> float | None:
        named = self.recognised + self.mistaken
        return self.recognised / named if named and self.scored else None


class Answers(BaseModel):
    """What an operating point does with some labelled images: how many get no answer, and how many a wrong one.

    With a good class, `passed` of its `good` images are answered as good, and so are `missed` of the others.
    """

    images: int
    unsure: int
    wrong: int
    good: int | None = None
    passed: int = 0
    missed: int = 0

    @classmethod
    def of(cls, labels: Labels, predicted: Labels, unsure: NDArray[np.bool_], good: int | None) -> Self:
        """`good` is that class's label, if there is one."""
        answers = cls(images=len(labels), unsure=int(unsure.sum()), wrong=int((~unsure & (predicted != labels)).sum()))
        if good is not None:
            passes, is_good = ~unsure & (predicted == good), labels == good
            answers.good = int(is_good.sum())
            answers.passed, answers.missed = int((passes & is_good).sum()), int((passes & ~is_good).sum())
        return answers

    def in_words(self) -> str:
        def some(part: int, whole: int) -> str:
            return f"{part:,} of {whole:,} ({part / max(whole, 1):.1%})"

        unsure = f"Unsure: {some(self.unsure, self.images)}."
        if self.good is None:
            answered = self.images - self.unsure
            return f"{unsure} Answers that are right: {some(answered - self.wrong, answered)}."
        missed, passed = some(self.missed, self.images - self.good), some(self.passed, self.good)
        return f"{unsure} Defects that pass as good: {missed}. Good images that pass: {passed}."


class Metrics(BaseModel):
    """`interval` has 95% confidence limits of the accuracy, in percent. `groups` is how many independent groups the
    scored images form, and `held_out` how many of them the classifier doesn't learn from.

    `spoiled` counts the held-out images that can't be scored, as the backbone was fine-tuned on their like.
    `suspects` counts the images that are probably mislabelled, and `undone` those that are kept only for a redo.
    `answers` is there if the model has an operating point.
    """

    classes: dict[str, ClassMetrics] = {}
    interval: tuple[float, float] | None = None
    groups: int = 0
    held_out: int = 0
    spoiled: int = 0
    suspects: int = 0
    undone: int = 0
    answers: Answers | None = None
    notes: list[str] = []

    @property
    def scored(self) -> int:
        return sum(entry.scored for entry in self.classes.values())

    @property
    def recognised(self) -> int:
        return sum(entry.recognised for entry in self.classes.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def accuracy(self) -> float | None:
        return 100 * self.recognised / self.scored if self.scored else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def macro_f1(self) -> float | None:
        """In percent, over the classes that have scored images. Unlike the accuracy, it counts rare classes fully."""
        scored = [entry for entry in self.classes.values() if entry.scored]
        each = [2 * entry.recognised / (entry.scored + entry.recognised + entry.mistaken) for entry in scored]
        return 100 * fmean(each) if each else None

    def worst_first(self) -> list[tuple[str, ClassMetrics]]:
        return sorted(self.classes.items(), key=lambda pair: pair[1].recall if pair[1].recall is not None else 2)

    def with_mistakes_counted(self) -> Self:
        """Fills in each class's `mistaken` from what the others were taken for."""
        mistaken = Counter[str]()
        for entry in self.classes.values():
            mistaken.update(entry.taken_for)
        for name, entry in self.classes.items():
            entry.mistaken = mistaken[name]
        return self

    def basis(self) -> str:
        """In a sentence, what a project's accuracy was measured on, or why it has none."""
        if len(self.classes) == 1:
            return "One class can't be told from anything, so there is no accuracy yet: teach another."
        if not self.scored:
            return (
                "There is no accuracy yet: that takes two unlike images of a class that the backbone never trained on."
            )
        if not self.interval:
            return "That is on held-out images, and repeated shots may flatter it: the next change estimates it anew."
        parts = {"held out": self.held_out, "cross-validated": self.scored - self.held_out}
        how = " and ".join(f"{count:,} {name}" for name, count in parts.items() if count)
        repeats = f" Repeated shots of one thing are judged together, in {self.groups:,} groups."
        spoiled = (
            f" Left out, as the backbone was fine-tuned on images very like them: {self.spoiled:,} held-out images."
        )
        return f"Images scored: {how}.{repeats if self.groups < self.scored else ''}{spoiled if self.spoiled else ''}"


def class_metrics(classes: Sequence[str], labels: Labels, predicted: Labels, groups: NDArray[np.int64]) -> Metrics:
    """The metrics of some scored images. Those with equal `groups` are not independent of each other."""
    entries = [ClassMetrics() for _ in classes]
    for (label, taken_for), count in Counter(zip(labels.tolist(), predicted.tolist(), strict=True)).most_common():
        entries[label].scored += count
        if label == taken_for:
            entries[label].recognised = count
        else:
            entries[label].taken_for[classes[taken_for]] = count
    return Metrics(
        classes=dict(zip(classes, entries, strict=True)),
        interval=accuracy_interval(labels == predicted, groups) if len(labels) else None,
        groups=len(np.unique(groups)),
    ).with_mistakes_counted()


def accuracy_interval(right: NDArray[np.bool_], groups: NDArray[np.int64]) -> tuple[float, float]:
    """Wilson's 95% interval in percent, for as many independent images as would vary as much as these groups do."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    share, total = float(right.mean()), len(right)
    variance = ((np.bincount(numbers, right) - share * sizes) ** 2).sum() / total**2
    # Where nothing varies, nothing shows how alike a group's images fare, so they count as one.
    count = min(share * (1 - share) / variance, total) if variance > 1e-12 else total**2 / (sizes**2).sum()
    pull = NORMAL_95**2 / count
    centre, half = share + pull / 2, sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, 100 * (centre - half) / (1 + pull)), min(100.0, 100 * (centre + half) / (1 + pull))
