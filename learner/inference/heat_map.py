"""Where in an image a prediction came from: each part is covered in turn, to see how much the answer then weakens.

That takes only the model's answers, so it works with every backbone.
"""

import numpy as np

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels
from .classifier import Classifier
from .predictor import Extractor

CELLS = 8  # across and down


def heat_map(square: Pixels, extractor: Extractor, classifier: Classifier) -> Floats:
    """Of shape (CELLS, CELLS): how far the top class's lead over its nearest rival falls without each cell."""
    side = len(square)
    # A cell is covered with what lies two cells further in, and that fades out over the next cells. A blurred or
    # plain cover, or a hard edge, would itself look like a defect.
    apart = np.abs((np.arange(side) + 0.5) * CELLS / side - (np.arange(CELLS)[:, None] + 0.5))
    fades = (1.25 - apart).clip(0, 0.75) / 0.75
    variants = [square]
    for row, down in enumerate(fades):
        cover = np.roll(square, (2 if row >= CELLS / 2 else -2) * side // CELLS, 0)
        for across in fades:
            share = np.outer(down, across)[:, :, None]
            variants.append(((1 - share) * square + share * cover).round().astype(np.uint8))
    logits = extractor(np.array(variants)) @ classifier.weights.T + classifier.offsets
    best, *rivals = np.argsort(-logits[0], kind="stable")
    leads = logits[:, best] - (logits[:, rivals[0]] if rivals else 0)
    return (leads[0] - leads[1:]).reshape(CELLS, CELLS)
