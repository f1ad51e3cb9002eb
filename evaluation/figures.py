"""A run's accuracy curves and recall map, and the style of all figures."""

import io
from itertools import accumulate
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from .results import Results

COLOURS = ("#2166ac", "#d95f02", "#1b9e77", "#7570b3", "#e7298a", "#666666")
MOST_OUTLINES = 2000  # more would hide the map
STYLE: Any = {
    "svg.hashsalt": "amu",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # names are text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.alpha": 0.3,
    "legend.frameon": False,
}


@rc_context(STYLE)
def accuracy_curves(results: Results) -> bytes:
    """Accuracy against the number of classes learned, as SVG."""
    seen = list(accumulate(len(task.new_classes) for task in results.tasks))
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for (kind, average), colour, marker in zip(results.average_accuracy.items(), COLOURS, "os^vDP", strict=False):
        accuracies = [task.accuracy[kind] for task in results.tasks]
        label = f"{kind.upper()}, average {average:.1f}%"
        axes.plot(seen, accuracies, color=colour, marker=marker, markersize=4, label=label, clip_on=False)
    axes.set(xlabel="Classes learned", ylabel=f"Accuracy on {results.scored_on} images (%)", ylim=(0, 100))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(loc="lower left")
    return as_file(figure, "svg")


@rc_context(STYLE)
def recall_map(run: Results) -> Figure:
    figure = Figure(figsize=(9, 1.2 + 0.2 * min(len(run.tasks), 20)), layout="constrained")
    axes = figure.subplots()
    recall = [[task.test_recall.get(name, np.nan) for name in run.classes] for task in run.tasks]
    edges = np.arange(len(run.classes) + 1) + 0.5, np.arange(len(run.tasks) + 1) + 0.5
    mesh = axes.pcolormesh(*edges, recall, cmap="YlGnBu_r", vmin=0, vmax=1, rasterized=True)
    place = {name: number + 0.5 for number, name in enumerate(run.classes)}
    marked = [] if run.settings["update"] == "stream" else run.tasks  # a stream draws from every class
    swaps = [Rectangle((place[name], n + 0.5), 1, 1) for n, task in enumerate(marked) for name in task.swapped]
    width = 0.15 if (many := len(swaps) > MOST_OUTLINES) else 0.8
    axes.add_collection(PatchCollection(swaps, facecolor="none", edgecolor="#e8112d", linewidth=width, rasterized=many))
    axes.set(xlabel="Class, in the order taught", ylabel="Task")
    axes.invert_yaxis()
    axes.grid(False)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(mesh, label=f"CNN recall ({run.scored_on})", pad=0.01)
    return figure


@rc_context(STYLE)
def as_file(figure: Figure, kind: str) -> bytes:
    """As 'svg' or 'pdf'. The same results give the same file."""
    drawing = io.BytesIO()
    figure.savefig(drawing, format=kind, dpi=200, metadata={"Date" if kind == "svg" else "CreationDate": None})
    return drawing.getvalue()
