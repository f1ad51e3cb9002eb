"""The images that fine-tuning leaves alone, so that the tuned model can still be judged."""

import numpy as np
from numpy.typing import NDArray

from ...memory.near_copies import Positions
from ...memory.splits import HOLD_OUT_SHARE
from .dataset import DatasetVersion
from .groups import by_value


def tunable(dataset: DatasetVersion, groups: Positions) -> NDArray[np.bool_]:
    """Which images the backbone may train on: all but the test images, and a fifth of the others in each class.

    That fifth is made of whole groups that it has never trained on. The classifier still learns from them.
    """
    spared, seen = np.zeros(len(groups), bool), np.isin(groups, groups[dataset.tuned_on])  # `spared` is by group
    for rows in by_value(dataset.labels):
        rows = rows[~dataset.held_out[rows]]
        lacking = max(1, round(HOLD_OUT_SHARE * len(rows))) - spared[groups[rows]].sum()
        unseen, sizes = np.unique(groups[rows[~seen[rows]]], return_counts=True)
        for group, size in zip(unseen, sizes, strict=True):
            if not spared[group] and size <= 2 * lacking and size <= len(rows) / 2:
                spared[group], lacking = True, lacking - size
    chosen = ~dataset.held_out & ~spared[groups]
    # A group may span classes, and so take all of one.
    return chosen | (~dataset.held_out & ~np.isin(dataset.labels, dataset.labels[chosen]))
