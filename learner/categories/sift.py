"""Upright SIFT descriptors on a dense grid."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels

CELL, CELLS, STRIDE, ORIENTATIONS = 6, 4, 4, 8  # a cell's side and the grid's stride are in pixels


def dense_sift(image: Pixels) -> Floats:
    """One image's descriptors, of shape (positions, 128). Those of flat patches are near zero."""
    blocks, cell = _votes(image), CELL // 2
    count = len(blocks[0]) - cell + 1
    rows = np.sum([blocks[:, top : top + count] for top in range(cell)], 0)
    cells = np.sum([rows[:, :, left : left + count] for left in range(cell)], 0) / cell**2
    span = (CELLS - 1) * cell + 1
    windows = sliding_window_view(cells, (span, span), axis=(1, 2))[:, :: STRIDE // 2, :: STRIDE // 2, ::cell, ::cell]
    patches = windows.transpose(1, 2, 0, 3, 4).reshape(-1, ORIENTATIONS * CELLS**2)
    return _normalised(_normalised(patches, 0.02).clip(max=0.2), 0.5)


def _votes(image: Pixels) -> Floats:
    """The mean gradient of each 2x2 block by orientation. A pixel's is shared between the two nearest."""
    down, across = np.gradient(image.astype(np.float32).mean(2) / 255)
    turns, strength = np.arctan2(down, across) * (ORIENTATIONS / (2 * np.pi)), np.hypot(down, across) / 4
    lower, side = np.floor(turns), len(image) // 2
    halves = np.arange(len(image)) // 2
    block = halves[:, None] * side + halves
    votes = np.zeros(ORIENTATIONS * side**2)
    for orientation, share in (lower, 1 - (turns - lower)), (lower + 1, turns - lower):
        bins = orientation.astype(int) % ORIENTATIONS * side**2 + block
        votes += np.bincount(bins.ravel(), (share * strength).ravel(), len(votes))
    return votes.reshape(ORIENTATIONS, side, side).astype(np.float32)


def _normalised(rows: Floats, least_length: float) -> Floats:
    return rows / np.maximum(np.sqrt(np.einsum("pf,pf->p", rows, rows)), least_length)[:, None]
