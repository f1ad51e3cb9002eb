"""A run's report.html, which needs no other file and no network, and its figures and table for a paper."""

from base64 import b64encode

from matplotlib import colormaps
from matplotlib.colors import to_hex

from .figures import accuracy_curves, accuracy_matrix, as_file, recall_map
from .latex import run_table
from .pages import render_page
from .results import Results

# Darker is lower recall, as in the paper's Figure 8.
SHADES = [to_hex(colormaps["YlGnBu_r"](percent / 100)) for percent in range(101)]
MOST_CELLS = 20_000  # a browser is slow with more, so the map is then a picture


def render_report(results: Results) -> str:
    large = len(results.classes) * len(results.tasks) > MOST_CELLS
    return render_page(
        "report.html.jinja",
        results=results,
        curves=b64encode(as_file(accuracy_curves(results), "svg")).decode(),
        matrix=b64encode(as_file(accuracy_matrix(results), "svg")).decode(),
        picture=large and b64encode(as_file(recall_map(results), "svg")).decode(),
        shade=lambda recall: SHADES[round(100 * recall)],
    )


def render_for_paper(results: Results) -> dict[str, bytes]:
    """By file name."""
    return {
        "accuracy.pdf": as_file(accuracy_curves(results), "pdf"),
        "accuracy-matrix.pdf": as_file(accuracy_matrix(results), "pdf"),
        "recall-map.pdf": as_file(recall_map(results), "pdf"),
        "accuracy.tex": run_table(results),
    }
