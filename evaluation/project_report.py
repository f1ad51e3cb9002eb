"""A project's report.html: each class's metrics, and the images to look at."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .class_metrics import Metrics
from .pages import render_page
from .pictures import data_url

MOST_IN_MATRIX = 25


class Thumbnail(NamedTuple):
    id: int
    name: str
    label: str
    taken_for: str
    pixels: NDArray[np.uint8]

    def url(self) -> str:
        return data_url(Image.fromarray(self.pixels))


def render_project(
    name: str, metrics: Metrics, notes: list[str], suspects: list[Thumbnail], confused: list[Thumbnail], promise: str
) -> str:
    """`promise` is the operating point in words, if there is one."""
    galleries = {"suspects": suspects, "confused": confused}
    matrix = confusion_matrix(metrics)
    return render_page(
        "project.html.jinja", name=name, metrics=metrics, notes=notes, matrix=matrix, promise=promise, **galleries
    )


def confusion_matrix(metrics: Metrics) -> dict[str, list[int]]:
    """For each class, how many of its images were taken for each. Of many classes, only the most confused."""
    classes = metrics.classes
    errors = {name: entry.scored - entry.recognised + entry.mistaken for name, entry in classes.items()}
    shown = sorted(sorted(errors, key=errors.__getitem__, reverse=True)[:MOST_IN_MATRIX])
    counts = {name: classes[name].taken_for | {name: classes[name].recognised} for name in shown}
    return {name: [counts[name].get(other, 0) for other in shown] for name in shown}
