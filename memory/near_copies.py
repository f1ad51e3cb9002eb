"""Finding images that are repeated shots of one thing, so that they can be kept on one side of a split."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .records import as_array

Vectors = NDArray[np.float32]
Positions = NDArray[np.int64]

LARGEST_BLOCK = 1024  # every pair in a block is compared
FREQUENCIES = 8
ALIKE_OUTLINES = 0.7
PRIOR_IMAGES = 10


def cluster(
    vectors: Vectors, least_mean: float, least_best: float, penalty: Callable[[Positions], Vectors] | None = None
) -> Iterator[Positions]:
    """Sets of two or more unit vectors, by average linkage: parts are joined while their mean cosine is over
    `least_mean`. A set counts only if some pair in it is over `least_best`.

    `penalty` gives what to take off the cosines among some positions. Sets of a very large input may overlap.
    """
    for block in _blocks(vectors):
        own = vectors[block]
        cosines = own @ own.T
        np.fill_diagonal(cosines, -1)
        nearest = cosines.max(1, initial=-1)
        if nearest.max(initial=-1) <= least_best or len(near := np.flatnonzero(nearest > least_mean)) < 2:
            continue
        from scipy.cluster.hierarchy import fcluster, linkage  # slow to load, and often not needed
        from scipy.spatial.distance import squareform

        cosines = cosines[near][:, near] - (penalty(block[near]) if penalty else 0)
        # Joining every close pair instead would chain whole classes together.
        tree = linkage(squareform((1 - cosines).clip(0), checks=False), "average")
        found = fcluster(tree, 1 - least_mean, "distance")
        for number in np.unique(found[((cosines > least_best) & (found[:, None] == found)).any(1)]):
            yield block[near[found == number]]


def join(count: int, sets: Iterable[Positions]) -> Positions:
    """For each of `count` positions, the first position that a chain of overlapping sets connects it with."""
    first: dict[int, int] = {}  # only of the positions in some set, as a class may be large

    def root(position: int) -> int:
        while (parent := first.setdefault(position, position)) != position:
            first[position] = first[parent]
            position = first[parent]
        return position

    for positions in sets:
        roots = {root(position) for position in positions.tolist()}
        for each in roots:
            first[each] = min(roots)
    found = np.arange(count)
    found[list(first)] = [root(position) for position in first]
    return found


def outlines(records: Iterable[bytes | memoryview]) -> Vectors:
    """Each stored image's coarse outline, as a unit vector that ignores its size, brightness and contrast.

    It is the lowest frequencies of the cosine transform, each weighted by its frequency. A blank image gives zeros.
    """
    images, by_shape = [as_array(record, 2 * FREQUENCIES) for record in records], defaultdict(list)
    for position, image in enumerate(images):
        by_shape[image.shape[:2]].append(position)
    found = np.empty((len(images), FREQUENCIES, FREQUENCIES), np.float32)
    for (height, width), positions in by_shape.items():
        rows = np.array([images[position] for position in positions]).reshape(-1, 3 * width)
        across = (rows @ _waves(width).repeat(3, 0)).reshape(len(positions), height, -1)  # and over the colours
        found[positions] = _waves(height).T @ across
    found *= np.hypot(*np.indices(found.shape[1:]))
    return unit(found.reshape(-1, FREQUENCIES**2), shortest=0.1)


def near_copies(known: Vectors, new: Vectors) -> Positions:
    """As `join`, over the `outlines` of one class's known images and then its new ones."""
    vectors = np.concatenate([known, new])
    # What all of a class's images share makes none of them a copy.
    vectors = unit((vectors - vectors.sum(0) / (len(vectors) + PRIOR_IMAGES)) * vectors.any(1, keepdims=True))
    concerned = np.ones(len(vectors), bool)
    for start in range(0, len(known), LARGEST_BLOCK):
        rows = slice(start, min(start + LARGEST_BLOCK, len(known)))
        concerned[rows] = (vectors[rows] @ vectors[len(known) :].T).max(1) > ALIKE_OUTLINES
    chosen = np.flatnonzero(concerned)
    return join(len(vectors), (chosen[found] for found in cluster(vectors[chosen], ALIKE_OUTLINES, ALIKE_OUTLINES)))


def unit(vectors: NDArray[np.floating], shortest: float = 1e-6) -> Vectors:
    """Each row at length 1, or zeros if it is under `shortest`."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths < shortest, np.inf, lengths)).astype(np.float32)


def _blocks(vectors: Vectors) -> Iterator[Positions]:
    """Too many vectors to compare in pairs are divided twice, so that few close pairs are parted both times."""
    for seed in range(1 if len(vectors) <= LARGEST_BLOCK else 2):
        random, waiting = np.random.default_rng(seed), [np.arange(len(vectors))]
        while waiting:
            if len(block := waiting.pop()) <= LARGEST_BLOCK:
                yield block
                continue
            # Each goes to the nearest of some of them, so copies of one image go together.
            centres = random.choice(block, min(4 * len(block) // LARGEST_BLOCK, 256), replace=False)
            nearest = (vectors[block] @ vectors[centres].T).argmax(1)
            parts = [block[nearest == centre] for centre in np.unique(nearest)]
            waiting += parts if 10 * max(map(len, parts)) < 9 * len(block) else _halves(block, nearest)


def _halves(block: Positions, order: Positions) -> list[Positions]:
    return np.array_split(block[np.argsort(order, kind="stable")], 2)


@lru_cache(256)
def _waves(length: int) -> Vectors:
    waves = np.cos(np.pi / length * np.outer(np.arange(length) + 0.5, np.arange(FREQUENCIES))) / length
    waves[:, 1:] *= np.sqrt(2)
    return waves.astype(np.float32)
