"""How a swapped class's new exemplars are chosen from all its images (the paper's Table 1).

`random` is not here: it is the memory's own draw, and reads no more than it keeps.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from .training.exemplars import herd
from .training.neural_gas import growing_neural_gas

Positions = NDArray[np.int64]
Features = NDArray[np.float32]


@dataclass(frozen=True)
class Candidates:
    """A class's images in random order. Features have unit length; `missed` are those of exemplars that failed."""

    features: Features
    misclassified: NDArray[np.bool_]
    missed: Features
    count: int
    seed: int


Strategy = Callable[[Candidates], Positions]


def select(strategy: Strategy, candidates: Candidates) -> Positions:
    """The strategy's choice, topped up at random."""
    everything = range(len(candidates.features))
    preferred = np.asarray(strategy(candidates)).tolist() if len(everything) > candidates.count else []
    return np.array(list(dict.fromkeys([*preferred, *everything]))[: candidates.count])


def herding(candidates: Candidates) -> Positions:
    return herd(torch.from_numpy(candidates.features), candidates.count)


def testing(candidates: Candidates) -> Positions:
    return np.flatnonzero(candidates.misclassified)


def nearest(candidates: Candidates) -> Positions:
    similarity = (candidates.features @ candidates.missed.T).max(1, initial=-1)
    return np.argsort(-similarity, kind="stable")


def kmeans(candidates: Candidates) -> Positions:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    clusters = min(candidates.count, len(np.unique(candidates.features, axis=0)))
    with threadpool_limits(1):  # threads would add their sums in any order
        fitted = KMeans(clusters, random_state=candidates.seed % 2**32).fit(candidates.features)
    return _representatives(fitted.cluster_centers_, candidates.features)


def gng(candidates: Candidates) -> Positions:
    nodes = growing_neural_gas(candidates.features, candidates.count, np.random.default_rng(candidates.seed))
    return _representatives(nodes, candidates.features)


def _representatives(centres: Features, features: Features) -> Positions:
    """A different image near each centre. The centres of more images come first, to outlast a shrinking budget."""
    distances = torch.cdist(torch.from_numpy(centres), torch.from_numpy(features)).numpy()
    members = np.bincount(distances.argmin(0), minlength=len(centres))
    chosen = []
    for centre in np.argsort(-members, kind="stable"):
        chosen.append(distances[centre].argmin())
        distances[:, chosen[-1]] = np.inf
    return np.array(chosen)
