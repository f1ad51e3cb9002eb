"""Which of a project's images show the same thing. An estimate holds only if those are never judged by each other."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...evaluation.metrics import Floats, Labels
from ...memory.near_copies import Positions, Vectors, cluster, join, unit
from ...memory.records import Ids
from ..models.discriminant import class_sums

# Shots of one object have about this mean cosine, and some pair of them has the second.
ALIKE_ON_AVERAGE, ALIKE_AT_BEST = 0.35, 0.5
# Different flamingos differ from a class of animals in the same way too. But they are less alike to begin with, so a
# pair loses this much for each unit by which the cosine of its plain features falls short.
PLAINLY_ALIKE, SHORTFALL_PENALTY = 0.85, 2
# With few images, their own differences would be whitened away. So the ridge is larger the fewer there are.
RIDGE_IMAGES, LEAST_RIDGE = 20, 0.001
MOST_FOR_COVARIANCE = 10_000


def find_groups(features: Floats, labels: Labels, given: Ids, held_out: NDArray[np.bool_] | None = None) -> Positions:
    """For each image, the position of the image that stands for its group.

    `given` has each image's own group, or 0. Others are grouped by how they differ from their class's mean. Images that
    are `held_out` join the groups of the rest, and never change those.
    """
    training = np.arange(len(labels)) if held_out is None else np.flatnonzero(~held_out)
    directions = _directions(features, labels, training) if not given.all() else np.empty((len(labels), 0), np.float32)
    groups = np.arange(len(labels))
    groups[training] = _joined(features, directions, labels, given, training)[training]
    if held_out is not None and held_out.any():
        together = _joined(features, directions, labels, given, np.arange(len(labels)))
        groups[held_out] = together[held_out]
        for rows in by_value(together):
            tested, taught = rows[held_out[rows]], rows[~held_out[rows]]
            if len(tested) and len(taught):
                groups[tested] = groups[taught[(directions[tested] @ directions[taught].T).argmax(1)]]
    return groups


def by_value(values: NDArray[np.int64]) -> Iterator[Positions]:
    """The positions of each value that occurs more than once."""
    order = np.argsort(values, kind="stable")
    _, starts, counts = np.unique(values[order], return_index=True, return_counts=True)
    return (order[start : start + count] for start, count in zip(starts[counts > 1], counts[counts > 1], strict=True))


def _directions(features: Floats, labels: Labels, training: Positions) -> Vectors:
    """Each image's difference from its class's mean, whitened so that light and other common changes count little."""
    counts = np.bincount(labels[training], minlength=labels.max() + 1)
    means = class_sums(features[training], labels[training], len(counts)) / np.maximum(counts, 1)[:, None]
    residuals = features - means.astype(np.float32)[labels]
    sample = residuals[training[:MOST_FOR_COVARIANCE]]  # in the order of their hashes, so at random
    scatter, freedom = (sample.T @ sample).astype(np.float64), max(len(training) - int((counts > 0).sum()), 1)
    ridge = max(np.trace(scatter), 1e-9) * (RIDGE_IMAGES / freedom + LEAST_RIDGE)
    whitening = np.linalg.cholesky(np.linalg.inv(scatter / ridge + np.eye(len(scatter))))
    return unit(residuals @ whitening.astype(np.float32))


def _joined(features: Floats, directions: Vectors, labels: Labels, given: Ids, among: Positions) -> Positions:
    """The groups that some of the images form. The user knows best: two given groups are never joined."""
    sets = [among[part] for part in by_value(given[among]) if given[among[part[0]]]]
    for rows in (among[part] for part in by_value(labels[among])):
        if given[rows].all():
            continue
        for part in cluster(directions[rows], ALIKE_ON_AVERAGE, ALIKE_AT_BEST, partial(_penalty, features, rows)):
            found = rows[part]
            sets.append(np.concatenate([found[given[found] == 0], found[given[found] != 0][:1]]))
    return join(len(labels), sets)


def _penalty(features: Floats, rows: Positions, chosen: Positions) -> Vectors:
    plain = unit(features[rows[chosen]])
    return SHORTFALL_PENALTY * (PLAINLY_ALIKE - plain @ plain.T).clip(0)
