"""The sequential loops, compiled on first use and cached on disk."""

from typing import Any

import numpy as np
from numba import njit

Array = Any
FAR = np.float32(1e30)


@njit(cache=True, fastmath=True)
def confidence(columns: Array, nodes: Array, signs: Array, features: Array, weights: Array) -> Array:
    """(d⁻ - d⁺) / (d⁻ + d⁺) for each view, from the nearest node of each sign by Equation 1.

    `columns` has a row for each feature, so that the innermost loop runs over neighbouring views.
    """
    count = columns.shape[1]
    positive, negative = np.full(count, FAR), np.full(count, FAR)
    distance = np.empty(count, np.float32)
    for node in range(len(signs)):
        if signs[node]:
            distance[:] = 0
            for feature in features:
                column, centre, weight = columns[feature], nodes[node, feature], weights[feature]
                for view in range(count):
                    distance[view] += weight * (column[view] - centre) ** 2
            nearest = positive if signs[node] > 0 else negative
            for view in range(count):
                nearest[view] = min(nearest[view], distance[view])
    for view in range(count):
        distance[view] = (negative[view] - positive[view]) / (negative[view] + positive[view] + 1e-20)
    return distance


@njit(cache=True, fastmath=True)
def adapt(
    views: Array,
    targets: Array,
    order: Array,
    nodes: Array,
    signs: Array,
    wins: Array,
    features: Array,
    weights: Array,
    rate: float,
) -> None:
    """Equation 2 for one category: each view in turn draws its winner nearer, or pushes a wrong one away."""
    members = np.flatnonzero(signs)
    centres = np.empty((len(features), len(members)), np.float32)
    for row, feature in enumerate(features):
        for column, node in enumerate(members):
            centres[row, column] = nodes[node, feature]
    distance = np.empty(len(members), np.float32)
    for view in order:
        if targets[view]:
            distance[:] = 0
            for row, feature in enumerate(features):
                value, weight = views[view, feature], weights[feature]
                for column in range(len(members)):
                    distance[column] += weight * (value - centres[row, column]) ** 2
            column = int(distance.argmin())
            winner = members[column]
            step = signs[winner] * targets[view] * rate * np.exp(-wins[winner] / len(order))
            wins[winner] += 1
            for row, feature in enumerate(features):
                centres[row, column] += step * (views[view, feature] - centres[row, column])
                nodes[winner, feature] = centres[row, column]


@njit(cache=True, fastmath=True)
def descend(views: Array, targets: Array, order: Array, weights: Array, rate: float) -> None:
    """Stochastic gradient descent on the squared error of one sigmoid unit, whose bias is the last weight."""
    for view in order:
        if targets[view]:
            total = weights[-1]
            for feature in range(views.shape[1]):
                total += weights[feature] * views[view, feature]
            output = 1 / (1 + np.exp(-min(max(total, -30.0), 30.0)))
            step = np.float32(rate * ((targets[view] > 0) - output) * output * (1 - output))
            for feature in range(views.shape[1]):
                weights[feature] += step * views[view, feature]
            weights[-1] += step


@njit(cache=True, fastmath=True)
def double_max_min_over(
    gram: Array, members: Array, positives: int, softness: float, steps: int
) -> tuple[Array, float]:
    """SoftDoubleMaxMinOver on the rows `members` of `gram`, of which the first `positives` are positive.

    Returns each member's coefficient times its label, and the bias. `softness` is 1 / C.
    """
    count = len(members)
    signed, outputs = np.zeros(count), np.zeros(count)
    radius = softness + max([gram[member, member] for member in members])
    for _ in range(steps):
        for sign, first, end in ((1, 0, positives), (-1, positives, count)):
            low, high, least, most = first, first, 1e300, -1e300
            for at in range(first, end):
                margin = sign * outputs[at]
                if margin < least:
                    low, least = at, margin
                if margin > most and signed[at]:
                    high, most = at, margin
            forgets = most - least > 4 * radius
            for at, change in ((low, sign * (1 + forgets)), (high, -sign * forgets)):
                if change:
                    signed[at] += change
                    outputs[at] += change * softness
                    row = gram[members[at]]
                    for other in range(count):
                        outputs[other] += change * row[members[other]]
    return signed, -(outputs[:positives].min() + outputs[positives:].max()) / 2
