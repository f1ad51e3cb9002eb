"""Tables for a paper. They need LaTeX's booktabs package."""

from collections.abc import Iterable, Sequence

from .comparison import Comparison, Spread, heading, spell
from .figures import classes_seen
from .results import Results

ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)
MEASURES = {"last_cnn": "Last CNN", "last_nme": "Last NME", "top5": "Top-5", "backward_transfer": "BWT"}


def run_table(results: Results) -> bytes:
    """A row for each task, and one with the averages."""
    rows = [
        [str(number), str(seen), *map(_number, [*task.accuracy.values(), task.top5])]
        for number, (task, seen) in enumerate(zip(results.tasks, classes_seen(results), strict=True), 1)
    ]
    averages = ["Average", "", *map(_number, [*results.average_accuracy.values(), results.average_top5])]
    return _tabular(["Task", "Classes", *map(str.upper, results.average_accuracy), "Top-5"], 1, rows, [averages])


def sweep_table(comparison: Comparison) -> bytes:
    """A row for each combination of settings, with means and standard deviations over seeds."""
    measures = {kind: kind.upper() for kind in comparison.kinds} | MEASURES
    rows = [
        [spell(row.labels[axis]).translate(ESCAPES) if axis in row.labels else "" for axis in comparison.axes]
        + [_spread(row.summary.get(name)) for name in measures]
        for row in comparison.rows
    ]
    axes = [heading(axis).capitalize() for axis in comparison.axes]
    return _tabular([*axes, *measures.values()], len(axes), rows)


def _number(value: float | None) -> str:
    return "--" if value is None else f"${value:.1f}$"


def _spread(spread: Spread | None) -> str:
    if spread and spread.deviation is not None:
        return rf"${spread.mean:.1f} \pm {spread.deviation:.1f}$"
    return _number(spread.mean if spread else None)


def _tabular(headings: Sequence[str], text_columns: int, *blocks: Iterable[Sequence[str]]) -> bytes:
    alignment = "l" * text_columns + "r" * (len(headings) - text_columns)
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    lines.append(" & ".join(text.translate(ESCAPES) for text in headings) + r" \\")
    for rows in blocks:
        lines += [r"\midrule", *(" & ".join(row) + r" \\" for row in rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).encode(errors="replace")
