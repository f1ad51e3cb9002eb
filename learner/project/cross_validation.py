"""Leave-one-group-out cross-validation of the discriminant, without fitting it again for each group.

Folds would be simpler. But with few objects in a class, the luck of the folds moves an estimate by several points.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ...evaluation.metrics import Floats, Labels
from ...memory.near_copies import Positions
from ..models.discriminant import Moments

ROWS_AT_ONCE = 512
LARGEST_UPDATE = 256  # for a larger group, fitting again is cheaper


def left_out_distances(
    moments: Moments, features: Floats, labels: Labels, training: NDArray[np.bool_], groups: Positions
) -> Iterator[tuple[Positions, Floats]]:
    """Rows, and half their squared Mahalanobis distance to each class's mean, as if their group had not been learned.

    `moments` are those of the `training` rows. A class that has no training image outside the group is infinitely far.
    The covariance's shrinkage stays as it is for all images.
    """
    weight, ridge = moments.shrinkage()
    centre = moments.means.mean(0)  # distances don't depend on it, and without it float32 loses less
    whitening = np.linalg.cholesky(moments.classifier()[2]).astype(np.float32)
    means = (moments.means - centre).astype(np.float32) @ whitening
    mean_products = means @ means.T
    for rows in _in_batches(groups):
        if rows.shape[1] <= LARGEST_UPDATE:
            white = (features[rows.ravel()] - centre.astype(np.float32)) @ whitening
            batch = white.reshape(*rows.shape, -1), labels[rows], training[rows]
            yield rows.ravel(), _by_update(*batch, means, mean_products, moments.counts, weight).reshape(rows.size, -1)
            continue
        learned = rows[training[rows]]
        rest = moments.without(Moments.of(features[learned], labels[learned], len(means)))
        weights, offsets, precision = rest.classifier((weight, ridge))
        for part in np.array_split(rows.ravel(), rows.size // ROWS_AT_ONCE + 1):
            own = features[part]
            yield part, (own @ precision * own).sum(1, keepdims=True) / 2 - (own @ weights.T + offsets)


def _in_batches(groups: Positions) -> Iterator[Positions]:
    """Rows of shape (groups, size), for groups of each size in turn."""
    sizes = np.bincount(groups)[groups]
    order = np.lexsort((groups, sizes))
    for size in np.unique(sizes):
        rows = order[sizes[order] == size].reshape(-1, size)
        step = max(1, ROWS_AT_ONCE // size) if size <= LARGEST_UPDATE else 1
        yield from (rows[start : start + step] for start in range(0, len(rows), step))


def _by_update(
    white: Floats,
    labels: Labels,
    training: NDArray[np.bool_],
    means: Floats,
    mean_products: Floats,
    counts: Floats,
    weight: float,
) -> Floats:
    """For a batch of whitened groups of one size. Leaving a group out takes a matrix of low rank from the covariance,
    so Woodbury's identity gives the new precision: I + residuals' @ correction @ residuals."""
    residuals = (white - means[labels]) * training[:, :, None]
    mates = (labels[:, :, None] == labels[:, None, :]) & training[:, None, :]
    remaining = counts[labels] - mates.sum(2)
    pull = mates / np.where(remaining, remaining, np.inf)[:, :, None]  # how far a class's mean moves away from each
    moved_means = means[labels] - pull.astype(np.float32) @ residuals
    lost = weight * (np.eye(labels.shape[1]) + pull * training[:, :, None])
    overlap = residuals.astype(np.float64) @ residuals.astype(np.float64).mT
    correction = np.linalg.solve(np.eye(labels.shape[1]) - lost @ overlap, lost).astype(np.float32)

    along = residuals @ white.mT
    corrected = (correction @ along).mT
    own = (white * white).sum(2) + (corrected * along.mT).sum(2)

    def distances(white_by_means: Floats, residuals_by_means: Floats, lengths: Floats) -> Floats:
        lengths = lengths + np.einsum("gkc,gkc->gc", correction @ residuals_by_means, residuals_by_means)
        return (own[:, :, None] + lengths[:, None, :]) / 2 - white_by_means - corrected @ residuals_by_means

    by_means = (white.reshape(labels.size, -1) @ means.T).reshape(*labels.shape, -1)
    found = distances(by_means, (by_means - mean_products[labels]) * training[:, :, None], mean_products.diagonal())
    to_moved = distances(white @ moved_means.mT, residuals @ moved_means.mT, (moved_means * moved_means).sum(2))
    columns = np.broadcast_to(labels[:, None, :], to_moved.shape)
    np.put_along_axis(found, columns, np.where(remaining[:, None, :] > 0, to_moved, np.inf), 2)
    return found
