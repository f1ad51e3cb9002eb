"""report.html: one page that needs no other file and no network."""

from base64 import b64encode

from matplotlib import colormaps
from matplotlib.colors import to_hex

from .figures import accuracy_curves
from .pages import render_page
from .results import Results

# Darker is lower recall, as in the paper's Figure 8.
SHADES = [to_hex(colormaps["YlGnBu_r"](percent / 100)) for percent in range(101)]


def render_report(results: Results) -> str:
    return render_page(
        "report.html.jinja",
        results=results,
        curves=b64encode(accuracy_curves(results)).decode(),
        shade=lambda recall: SHADES[round(100 * recall)],
    )
