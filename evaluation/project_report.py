"""A project's report.html: each class's metrics, and the images to look at."""

import io
from base64 import b64encode
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .class_metrics import Metrics
from .pages import render_page


class Thumbnail(NamedTuple):
    id: int
    name: str
    label: str
    taken_for: str
    pixels: NDArray[np.uint8]

    def jpeg(self) -> str:
        Image.fromarray(self.pixels).save(file := io.BytesIO(), "JPEG", quality=85)
        return b64encode(file.getvalue()).decode()


def render_project(
    name: str, metrics: Metrics, notes: list[str], suspects: list[Thumbnail], confused: list[Thumbnail]
) -> str:
    return render_page(
        "project.html.jinja", name=name, metrics=metrics, notes=notes, suspects=suspects, confused=confused
    )
