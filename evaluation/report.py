"""report.html: one page that needs no other file and no network."""

from base64 import b64encode

from matplotlib import colormaps
from matplotlib.colors import to_hex

from .figures import accuracy_curves, as_file, recall_map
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
        curves=b64encode(accuracy_curves(results)).decode(),
        picture=large and b64encode(as_file(recall_map(results), "svg")).decode(),
        shade=lambda recall: SHADES[round(100 * recall)],
    )
