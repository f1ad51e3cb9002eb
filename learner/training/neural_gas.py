"""Growing neural gas (Fritzke 1995), with his rates."""

import numpy as np
from numpy.typing import NDArray

WINNER_RATE, NEIGHBOUR_RATE = 0.2, 0.006
OLDEST_EDGE = 50
ERROR_DECAY, ERROR_SPLIT = 0.995, 0.5
SIGNALS_PER_NODE = 40  # his 100 takes longer than training a task does
NO_EDGE = -1


def growing_neural_gas(points: NDArray[np.float32], count: int, random: np.random.Generator) -> NDArray[np.float32]:
    """Up to `count` nodes that cover `points`, and at least two."""
    nodes = points[random.choice(len(points), 2, replace=False)]
    errors, ages = np.zeros(2), np.full((2, 2), NO_EDGE)
    for _ in range(2 * count):  # nodes are also lost, so this bounds the time
        for point in points[random.integers(len(points), size=SIGNALS_PER_NODE)]:
            offsets = point - nodes
            distances = np.einsum("ij,ij->i", offsets, offsets)
            winner, second = distances.argpartition(1)[:2]
            errors[winner] += distances[winner]
            errors *= ERROR_DECAY
            edges = ages[winner]
            neighbours = np.flatnonzero(edges != NO_EDGE)
            nodes[winner] += WINNER_RATE * offsets[winner]
            nodes[neighbours] += NEIGHBOUR_RATE * offsets[neighbours]
            edges[neighbours] += 1
            edges[second] = 0
            edges[edges > OLDEST_EDGE] = NO_EDGE
            ages[:, winner] = edges
        linked = (ages != NO_EDGE).any(1)
        nodes, errors, ages = nodes[linked], errors[linked], ages[linked][:, linked]
        if len(nodes) >= count:
            break
        # A new node goes between the one with the largest error and its worst neighbour.
        worst = errors.argmax()
        pair = [worst, np.where(ages[worst] != NO_EDGE, errors, -1).argmax()]
        errors[pair] *= ERROR_SPLIT
        nodes, errors = np.vstack([nodes, nodes[pair].mean(0)]), np.append(errors, errors[worst])
        ages = np.pad(ages, (0, 1), constant_values=NO_EDGE)
        ages[pair, pair[::-1]] = NO_EDGE
        ages[pair, -1] = ages[-1, pair] = 0
    return nodes
