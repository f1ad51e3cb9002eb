"""report.html: one page that needs no other file and no network."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib import colormaps
from matplotlib.colors import to_hex

from .figures import accuracy_curves
from .results import Results

# Darker is lower recall, as in the paper's Figure 8.
SHADES = [to_hex(colormaps["YlGnBu_r"](percent / 100)) for percent in range(101)]


def render_page(template: str, **values: Any) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(template).render(**values)


def render_report(results: Results) -> str:
    return render_page(
        "report.html.jinja",
        results=results,
        curves=b64encode(accuracy_curves(results)).decode(),
        shade=lambda recall: SHADES[round(100 * recall)],
    )
