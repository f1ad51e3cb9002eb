"""Images inside a page."""

import io
from base64 import b64encode

import numpy as np
from PIL import Image

from .metrics import Floats

HEAT_COLOUR, MOST_OPACITY = (255, 40, 0), 0.6


def data_url(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + b64encode(file.getvalue()).decode()


def with_heat(image: Image.Image, heat: Floats) -> Image.Image:
    """Tinted red where `heat`, a coarse grid over all of it, is highest."""
    strength = (heat.clip(0) / max(float(heat.max()), 1e-9)) ** 2
    cells = Image.fromarray((255 * MOST_OPACITY * strength).astype(np.uint8))
    return Image.composite(Image.new("RGB", image.size, HEAT_COLOUR), image, cells.resize(image.size))
