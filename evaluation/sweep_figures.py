"""A sweep's figures. Lines are means over seeds, and bands and bars one standard deviation."""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from .comparison import KINDS, Comparison, Row, describe, heading, spell
from .figures import COLUMN, classes_seen, line_style, recall_map, tick_at
from .measures import checked_and_tested

MOST_LINES = 20
LEGEND_CHARACTERS = 56  # across a column
PROTOCOL = ("tasks", "first_task", "validation")  # curves that differ in these don't belong in one figure


class Drawing(NamedTuple):
    name: str
    title: str
    figure: Figure


def drawings(comparison: Comparison) -> Iterator[Drawing]:
    protocols = defaultdict(list)
    for row in comparison.rows:
        protocols[describe({axis: value for axis, value in row.labels.items() if axis in PROTOCOL})].append(row)
    for protocol, rows in protocols.items():
        title = "Accuracy after each task" + (f": {protocol}" if protocol else "")
        yield Drawing(f"curves {protocol}", title, _curves(rows))
    for axis in comparison.axes:
        values = {spell(row.labels[axis]): row.labels[axis] for row in comparison.rows if axis in row.labels}
        if len(values) > 1 and all(isinstance(value, int | float | None) for value in values.values()):
            figure = _against(axis, sorted(values.values(), key=lambda v: (v is None, v)), comparison.rows)
            yield Drawing(axis, f"Average accuracy against {heading(axis)}", figure)
    for protocol, rows in protocols.items():
        limited = [row for row in rows if row.runs[0].settings["method"] != "joint"]  # it keeps all, and so reads none
        if len({row.summary["samples_read"] for row in limited}) > 1:
            title = "Average accuracy against samples read" + (f": {protocol}" if protocol else "")
            yield Drawing(f"samples read {protocol}", title, _against_samples(limited))
    if comparison.rows:
        row = next((row for row in comparison.rows if any(t.swapped for t in row.runs[0].tasks)), comparison.rows[0])
        which = describe({**row.labels, "seed": next(iter(row.points))})
        yield Drawing("recall map", f"Recall of each class, with swaps outlined: {which}", recall_map(row.runs[0]))
    pairs = np.concatenate(
        [np.empty((0, 2)), *(checked_and_tested(run) for row in comparison.rows for run in row.runs)]
    )
    if len(pairs):
        yield Drawing("check", "What the check found, against recall on the scored images", _check(pairs))


def _panels(x_label: str, y_label: str) -> tuple[Figure, dict[str, Axes]]:
    """CNN above NME."""
    figure = Figure(figsize=(COLUMN, 4.2), layout="constrained")
    panels = dict(zip(KINDS, figure.subplots(2, sharex=True, sharey=True), strict=True))
    for kind, axes in panels.items():
        axes.set(title=kind.upper())
    figure.supylabel(y_label, size="medium")
    panels[KINDS[-1]].set_xlabel(x_label)
    return figure, panels


def _with_legend(figure: Figure, lines: int) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if labels:
        columns = max(1, min(len(labels), LEGEND_CHARACTERS // (max(map(len, labels)) + 9)))
        labels = [fill(label, LEGEND_CHARACTERS - 6) for label in labels]
        title = f"The first {MOST_LINES} of {lines}" if lines > MOST_LINES else None
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, title=title, handlelength=3)
        rows = ceil(sum(len(label.splitlines()) for label in labels) / columns)
        figure.set_figheight(figure.get_figheight() + 0.15 * rows)
    return figure


def _curves(rows: list[Row]) -> Figure:
    figure, panels = _panels("Classes learned", f"Accuracy on {rows[0].runs[0].scored_on} images (%)")
    for kind, axes in panels.items():
        for number, row in enumerate(rows[:MOST_LINES]):
            seen = classes_seen(row.runs[0])
            curves = np.array([[task.accuracy[kind] for task in run.tasks] for run in row.runs])
            mean, style = curves.mean(0), line_style(number)
            axes.plot(seen, mean, label=describe(row.labels, PROTOCOL), **style)
            if len(curves) > 1:
                spread = curves.std(0, ddof=1)
                axes.fill_between(seen, mean - spread, mean + spread, color=style["color"], alpha=0.1, linewidth=0)
        tick_at(axes, classes_seen(rows[0].runs[0]))
    return _with_legend(figure, len(rows))


def _means(rows: list[Row], measure: str) -> tuple[list[float], list[float]]:
    spreads = [spread for row in rows if (spread := row.summary[measure])]
    return [spread.mean for spread in spreads], [spread.deviation or 0 for spread in spreads]


def _against(axis: str, values: list[Any], rows: list[Row]) -> Figure:
    """Evenly spaced, as grids are often geometric and 'none' has no place on a scale."""
    figure, panels = _panels(heading(axis).capitalize(), "Average accuracy (%)")
    lines = defaultdict(list)
    for row in sorted((row for row in rows if axis in row.labels), key=lambda row: values.index(row.labels[axis])):
        lines[describe(row.labels, [axis])].append(row)
    shown = min(len(lines), MOST_LINES)
    for kind, axes in panels.items():
        for number, (label, line) in enumerate(list(lines.items())[:MOST_LINES]):
            apart = 0.15 * (number - (shown - 1) / 2) / shown  # so that all bars show
            places = [values.index(row.labels[axis]) + apart for row in line]
            axes.errorbar(places, *_means(line, kind), label=label, elinewidth=0.7, **line_style(number))
        axes.set_xticks(range(len(values)), map(spell, values))
    return _with_legend(figure, len(lines))


def _against_samples(rows: list[Row]) -> Figure:
    figure, panels = _panels("Samples read from the long-term memory", "Average accuracy (%)")
    for kind, axes in panels.items():
        for number, row in enumerate(rows[:MOST_LINES]):
            style: dict[str, Any] = line_style(number) | {"linestyle": "none", "markersize": 5, "elinewidth": 0.7}
            axes.errorbar(_means([row], "samples_read")[0], *_means([row], kind), label=describe(row.labels), **style)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return _with_legend(figure, len(rows))


def _check(pairs: np.ndarray) -> Figure:
    figure = Figure(figsize=(COLUMN, 2.6), layout="constrained")
    axes = figure.subplots()
    edges = np.linspace(-0.05, 1.05, 12) + 1e-9  # recalls of a few images fall on tenths
    *_, mesh = axes.hist2d(pairs[:, 0], pairs[:, 1], bins=[edges, edges], cmap="Blues", cmin=1, vmin=0)
    axes.plot([0, 1], [0, 1], color="black", linewidth=0.8, linestyle="--")
    axes.set(xlabel="Recall on held-out exemplars", ylabel="Recall on scored images", aspect="equal")
    axes.grid(False)
    figure.colorbar(mesh, label="Checks of a class, in all runs")
    return figure
