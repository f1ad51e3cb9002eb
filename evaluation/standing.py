"""How well each class is recognised, in counts."""

from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel, computed_field

from .metrics import Labels


class ClassStanding(BaseModel):
    """`change` is how many more of the same held-out images are recognised than before the last change."""

    taught: int = 0
    scored: int = 0
    recognised: int = 0
    taken_for: dict[str, int] = {}
    change: int = 0
    new: bool = False

    @property
    def recall(self) -> float:
        return self.recognised / self.scored if self.scored else 1.0


class Standing(BaseModel):
    """`suspects` counts the images that are probably mislabelled."""

    classes: dict[str, ClassStanding] = {}
    suspects: int = 0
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

    def worst_first(self) -> list[tuple[str, ClassStanding]]:
        return sorted(self.classes.items(), key=lambda pair: pair[1].recall)


def tally(classes: Sequence[str], labels: Labels, predicted: Labels) -> Standing:
    entries = [ClassStanding() for _ in classes]
    for (label, taken_for), count in Counter(zip(labels.tolist(), predicted.tolist(), strict=True)).most_common():
        entries[label].scored += count
        if label == taken_for:
            entries[label].recognised = count
        else:
            entries[label].taken_for[classes[taken_for]] = count
    return Standing(classes=dict(zip(classes, entries, strict=True)))
