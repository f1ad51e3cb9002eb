"""The page that compares category learners, with the cLVQ paper's Figures 4 and 5."""

from base64 import b64encode
from statistics import fmean, stdev

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from .categories import CategoryResults
from .figures import STYLE, as_file
from .pages import render_page

RESOURCES = {
    "train_seconds": "Training time (s)",
    "stored_vectors": "Stored vectors",
    "selected_features": "Features in use",
}


@rc_context(STYLE)
def render_categories(results: CategoryResults) -> str:
    learners = results.learners.items()
    accuracy = {
        f"{g.capitalize()}: balanced accuracy (%)": {n: r.group_curves[g] for n, r in learners} for g in results.groups
    }
    resources = {title: {name: result.curves[key] for name, result in learners} for key, title in RESOURCES.items()}
    spent = _panels(resources)
    spent.axes[-1].set_yscale("log")
    spent.axes[-1].yaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
    figures = [b64encode(as_file(figure, "svg")).decode() for figure in (_panels(accuracy), spent)]
    return render_page("categories.html.jinja", results=results, figures=figures, mean=fmean, deviation=stdev)


def _panels(panels: dict[str, dict[str, list[float]]]) -> Figure:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for (name, curve), dashes in zip(curves.items(), ("-", "--", ":", "-."), strict=False):
            axes.plot(range(1, len(curve) + 1), curve, dashes, label=name)
        axes.set(title=title, xlabel="Objects learned")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure
