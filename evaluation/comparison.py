"""A sweep's runs side by side: means and spreads over seeds, and paired differences."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import Any, NamedTuple

from .measures import measures
from .results import Results

KINDS = ("cnn", "nme")
Labels = Mapping[str, Any]


@dataclass(frozen=True)
class Point:
    """`labels` has its value on each of the sweep's axes that has an effect on it, the seed apart."""

    name: str
    labels: Labels
    seed: int
    results: Results | None
    error: str | None

    @property
    def complete(self) -> bool:
        return bool(self.results and self.results.complete)

    @cached_property
    def measures(self) -> dict[str, float | None]:
        return measures(self.results) if self.results and self.complete else {}


class Spread(NamedTuple):
    """`deviation` is the sample standard deviation, which one seed doesn't have."""

    mean: float
    deviation: float | None

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread | None":
        known = [value for value in values if value is not None]
        return cls(fmean(known), stdev(known) if len(known) > 1 else None) if known else None


@dataclass(frozen=True)
class Row:
    """The finished points that differ only in their seed."""

    labels: Labels
    points: dict[int, Point]

    @property
    def runs(self) -> list[Results]:
        return [point.results for point in self.points.values() if point.results]

    @cached_property
    def summary(self) -> dict[str, Spread | None]:
        measured = [point.measures for point in self.points.values()]
        return {name: Spread.of(each[name] for each in measured) for name in measured[0]}


class Gain(NamedTuple):
    """A mean difference, and half the width of its 95% interval by Student's t."""

    mean: float
    margin: float | None

    @property
    def verdict(self) -> str:
        if self.margin is None:
            return "one seed"
        return "within noise" if abs(self.mean) <= self.margin else "higher" if self.mean > 0 else "lower"


@dataclass(frozen=True)
class Difference:
    """`row` less `baseline`, seed by seed. They differ on `axis` alone."""

    axis: str
    row: Row
    baseline: Row

    @property
    def labels(self) -> Labels:
        """With the settings that have an effect on either side."""
        return {**self.baseline.labels, **self.row.labels}

    @property
    def seeds(self) -> list[int]:
        return [seed for seed in self.row.points if seed in self.baseline.points]

    def gain(self, kind: str) -> Gain:
        from scipy.stats import t

        ours, theirs = (
            [row.points[seed].measures[kind] or 0.0 for seed in self.seeds] for row in (self.row, self.baseline)
        )
        changes = [one - other for one, other in zip(ours, theirs, strict=True)]
        count = len(changes)
        return Gain(fmean(changes), float(t.ppf(0.975, count - 1)) * stdev(changes) / count**0.5 if count > 1 else None)


@dataclass(frozen=True)
class Comparison:
    data: str
    axes: list[str]
    points: list[Point]
    notes: list[str]

    @cached_property
    def rows(self) -> list[Row]:
        rows: dict[str, Row] = {}
        for point in self.points:
            if point.complete:
                rows.setdefault(repr(point.labels), Row(point.labels, {})).points[point.seed] = point
        return list(rows.values())

    @cached_property
    def kinds(self) -> list[str]:
        """CNN, NME, and the learners that any run compared with them."""
        return list(dict.fromkeys([*KINDS, *(kind for row in self.rows for kind in row.runs[0].average_accuracy)]))

    @cached_property
    def differences(self) -> list[Difference]:
        """On each axis, each row against those with the first value that differ from it there and nowhere else."""
        # Scores on other images don't compare.
        found: dict[str, list[Difference]] = {axis: [] for axis in self.axes if axis != "validation"}
        for position, row in enumerate(self.rows):
            first: dict[str, Any] = {}
            for other in self.rows[:position]:
                match differing(row.labels, other.labels):
                    case [axis] if axis in found and first.setdefault(axis, other.labels[axis]) == other.labels[axis]:
                        found[axis].append(Difference(axis, row, other))
        return [difference for on_axis in found.values() for difference in on_axis if difference.seeds]


def differing(one: Labels, other: Labels) -> list[str]:
    """A setting without effect on one of them is no difference."""
    return [axis for axis in one if axis in other and one[axis] != other[axis]]


def spell(value: Any) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def heading(axis: str) -> str:
    return axis.removeprefix("params.").replace("_", " ")


def describe(labels: Labels, without: Iterable[str] = ()) -> str:
    """Methods and strategies name themselves."""
    shown = {axis: spell(value) for axis, value in labels.items() if axis not in without}
    return ", ".join(v if axis in ("method", "strategy") else f"{heading(axis)} {v}" for axis, v in shown.items())
