"""A sweep's files: one page that needs no network, its figures for a paper, and its numbers as CSV."""

import re
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from matplotlib import rc_context

from .comparison import KINDS, Comparison, Labels, describe, heading, spell
from .figures import STYLE, as_file
from .latex import sweep_table
from .pages import as_csv, render_page
from .sweep_figures import drawings

Records = Iterator[dict[str, Any]]


def render_sweep(comparison: Comparison) -> dict[str, bytes]:
    """By path within the sweep's folder."""
    tables = {"results": _results, "summary": _summary, "differences": _differences, "curves": _curves}
    files = {f"{name}.csv": as_csv(list(records(comparison))) for name, records in tables.items()}
    files["figures/summary.tex"] = sweep_table(comparison)
    figures = []
    with rc_context(STYLE):
        for name, title, figure in drawings(comparison):
            stem = "figures/" + re.sub(r"\W+", "-", name.replace("_", " ")).strip("-")
            files |= {f"{stem}.{kind}": as_file(figure, kind) for kind in ("svg", "pdf")}
            figures.append((title, stem, b64encode(files[f"{stem}.svg"]).decode()))
    words = {"describe": describe, "heading": heading, "spell": spell}
    return files | {"report.html": render_page("sweep.html.jinja", sweep=comparison, figures=figures, **words).encode()}


def _on_axes(comparison: Comparison, labels: Labels) -> dict[str, str]:
    return {axis: spell(labels[axis]) if axis in labels else "" for axis in comparison.axes}


def _results(comparison: Comparison) -> Records:
    for point in comparison.points:
        state = "finished" if point.complete else "failed" if point.error else "unfinished"
        scored_on = point.results.scored_on if point.results else None
        labels = _on_axes(comparison, point.labels) | {"seed": point.seed}
        yield {
            "run": point.name,
            **labels,
            "state": state,
            "scored_on": scored_on,
            **point.measures,
            "error": point.error,
        }


def _summary(comparison: Comparison) -> Records:
    for row in comparison.rows:
        record = _on_axes(comparison, row.labels) | {"seeds": len(row.points), "scored_on": row.runs[0].scored_on}
        for name, spread in row.summary.items():
            record[name], record[f"{name}_sd"] = spread or (None, None)
        yield record


def _differences(comparison: Comparison) -> Records:
    for difference in comparison.differences:
        record: dict[str, Any] = _on_axes(comparison, difference.labels)
        against = spell(difference.baseline.labels[difference.axis])
        record |= {"changed": difference.axis, "from": against, "seeds": len(difference.seeds)}
        for kind in KINDS:
            gain = difference.gain(kind)
            record |= {kind: gain.mean, f"{kind}_margin": gain.margin, f"{kind}_verdict": gain.verdict}
        yield record


def _curves(comparison: Comparison) -> Records:
    for point in comparison.points:
        classes = 0
        for number, task in enumerate(point.results.tasks if point.results else [], 1):
            classes += len(task.new_classes)
            labels = _on_axes(comparison, point.labels) | {"seed": point.seed, "task": number, "classes": classes}
            yield {"run": point.name, **labels, **task.accuracy, "samples_read": task.samples_read, "top5": task.top5}
