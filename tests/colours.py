"""Noisy pictures of one colour, which the tiny backbone tells apart."""

import numpy as np
from PIL import Image

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200), "yellow": (200, 200, 40)}


def picture(colour, seed):
    random = np.random.default_rng([*COLOURS.get(colour, (0, 0, 0)), seed])
    centre = COLOURS.get(colour, colour) + random.normal(0, 12, 3)
    return (centre + random.normal(0, 20, (32, 40, 3))).clip(0, 255).astype(np.uint8)


def write(root, colour, seeds, name=None):
    (root / (name or colour)).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        Image.fromarray(picture(colour, seed)).save(root / (name or colour) / f"{colour}-{seed}.png")
    return root
