"""A run's figures, and the style of all figures. Each fits one column of a paper."""

import io
from collections.abc import Sequence
from itertools import accumulate
from math import ceil
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from .results import Results

COLUMN = 3.3  # inches
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000", "#56b4e9")
MARKERS, DASHES = "os^DvPX*", ("-", "--", "-.")
MOST_TICKS = 10
MOST_OUTLINES = 2000  # more would hide the map
STYLE: Any = {
    "svg.hashsalt": "amu",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # names are text
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.alpha": 0.3,
    "legend.frameon": False,
}


def line_style(number: int) -> dict[str, Any]:
    """Of a figure's series with this number. They can be told apart in grey too."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "markersize": 3,
        "linestyle": DASHES[number % len(DASHES)],
        "linewidth": 1,
    }


def classes_seen(results: Results) -> list[int]:
    """How many classes had been learned after each task."""
    return list(accumulate(len(task.new_classes) for task in results.tasks))


def tick_at(axes: Axes, counts: Sequence[int]) -> None:
    """Put the ticks at the evaluated class counts, or at as many of them as fit, ending with the last."""
    most = MOST_TICKS if counts[-1] < 1000 else MOST_TICKS // 2
    axes.set_xticks(counts[:: -ceil(len(counts) / most)][::-1])


@rc_context(STYLE)
def accuracy_curves(results: Results) -> Figure:
    """Accuracy against the number of classes learned."""
    figure, seen = Figure(figsize=(COLUMN, 2.4), layout="constrained"), classes_seen(results)
    axes = figure.subplots()
    for number, (kind, average) in enumerate(results.average_accuracy.items()):
        accuracies = [task.accuracy[kind] for task in results.tasks]
        axes.plot(
            seen, accuracies, label=f"{kind.upper()}, average {average:.1f}%", clip_on=False, **line_style(number)
        )
    axes.set(xlabel="Classes learned", ylabel=f"Accuracy on {results.scored_on} images (%)", ylim=(0, 100))
    tick_at(axes, seen)
    axes.legend(loc="lower left")
    return figure


@rc_context(STYLE)
def accuracy_matrix(results: Results) -> Figure:
    """Each task's classes, scored after each task."""
    count = len(results.tasks)
    matrix = np.array([[*row, *[None] * (count - len(row))] for row in results.accuracy_matrix], float)
    figure, edges = Figure(figsize=(COLUMN, 2.6), layout="constrained"), np.arange(count + 1) + 0.5
    axes = figure.subplots()
    mesh = axes.pcolormesh(edges, edges, matrix, cmap="YlGnBu_r", vmin=0, vmax=100, rasterized=count > MOST_TICKS)
    if count <= MOST_TICKS:
        for row, column in np.argwhere(~np.isnan(matrix)):
            ink = "white" if matrix[row, column] < 50 else "black"
            axes.text(column + 1, row + 1, f"{matrix[row, column]:.0f}", color=ink, size=6, ha="center", va="center")
    axes.set(xlabel="Classes of task", ylabel="After task")
    tick_at(axes, range(1, count + 1))
    axes.set_yticks(axes.get_xticks())
    axes.invert_yaxis()
    axes.grid(False)
    figure.colorbar(mesh, label="Mean CNN recall (%)")
    return figure


@rc_context(STYLE)
def recall_map(run: Results) -> Figure:
    figure = Figure(figsize=(COLUMN, 1.2 + 0.08 * min(len(run.tasks), 20)), layout="constrained")
    axes = figure.subplots()
    recall = [[task.test_recall.get(name, np.nan) for name in run.classes] for task in run.tasks]
    edges = np.arange(len(run.classes) + 1) + 0.5, np.arange(len(run.tasks) + 1) + 0.5
    mesh = axes.pcolormesh(*edges, recall, cmap="YlGnBu_r", vmin=0, vmax=1, rasterized=True)
    place = {name: number + 0.5 for number, name in enumerate(run.classes)}
    marked = [] if run.settings["update"] == "stream" else run.tasks  # a stream draws from every class
    swaps = [Rectangle((place[name], n + 0.5), 1, 1) for n, task in enumerate(marked) for name in task.swapped]
    width = 0.05 if (many := len(swaps) > MOST_OUTLINES) else 0.3
    axes.add_collection(PatchCollection(swaps, facecolor="none", edgecolor="#e8112d", linewidth=width, rasterized=many))
    axes.set(xlabel="Class, in the order taught", ylabel="Task")
    axes.invert_yaxis()
    axes.grid(False)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    figure.colorbar(mesh, label=f"CNN recall ({run.scored_on})", pad=0.01)
    return figure


@rc_context(STYLE)
def as_file(figure: Figure, kind: str) -> bytes:
    """As 'svg' or 'pdf'. The same results give the same file."""
    drawing = io.BytesIO()
    figure.savefig(drawing, format=kind, dpi=600, metadata={"Date" if kind == "svg" else "CreationDate": None})
    return drawing.getvalue()
