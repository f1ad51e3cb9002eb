"""The report's accuracy curves."""

import io
from itertools import accumulate

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .results import Results

LINES = {"cnn": ("CNN", "#2166ac", "o"), "nme": ("NME", "#d95f02", "s")}


def accuracy_curves(results: Results) -> bytes:
    """Accuracy against the number of classes learned, as SVG."""
    seen = list(accumulate(len(task.new_classes) for task in results.tasks))
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for kind, average in results.average_accuracy.items():
        name, colour, marker = LINES[kind]
        accuracies = [task.accuracy[kind] for task in results.tasks]
        label = f"{name}, average {average:.1f}%"
        axes.plot(seen, accuracies, color=colour, marker=marker, markersize=4, label=label, clip_on=False)
    axes.set(xlabel="Classes learned", ylabel=f"Accuracy on {results.scored_on} images (%)", ylim=(0, 100))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False, loc="lower left")
    drawing = io.BytesIO()
    with rc_context({"svg.hashsalt": "amu"}):  # the same results give the same file
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    return drawing.getvalue()
