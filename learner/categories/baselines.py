"""The paper's two baselines (section III): one linear unit for each category."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...memory import InputError
from .estimator import CategoryLearner, Views
from .kernels import descend, double_max_min_over

MOST_SVM_VIEWS = 20_000  # it holds the products of all pairs: 1.6 GB


class LinearLearner(CategoryLearner):
    """`weights_` has a row for each category, which ends with its bias. An untaught row answers no."""

    def _begin(self, features: int) -> None:
        super()._begin(features)
        self.weights_ = np.empty((0, features + 1), np.float32)

    def _add_categories(self, count: int) -> None:
        self.weights_ = np.pad(self.weights_, ((0, count), (0, 0)))

    def _decide(self, views: Views) -> NDArray[np.float32]:
        return views @ self.weights_[:, :-1].T + self.weights_[:, -1]


@dataclass(repr=False, eq=False)
class Perceptron(LinearLearner):
    """Makes `passes` over the window for each object, and keeps only its weights."""

    rate: float = 0.1
    passes: int = 20
    window: int = 3
    seed: int = 0

    def _learn(self, arrived: int, random: np.random.Generator) -> None:
        order = np.concatenate([random.permutation(len(self.window_views_)) for _ in range(self.passes)])
        for weights, targets in zip(self.weights_, self.window_targets_.T.copy(), strict=True):
            if weights.any() or (targets > 0).any():
                descend(self.window_views_, targets, order, weights, float(self.rate))


@dataclass(repr=False, eq=False)
class IncrementalSVM(LinearLearner):
    """Trains on the window and on the support vectors that it has kept. Without `C`, the margin is hard."""

    C: float | None = None
    steps: int = 2000
    window: int = 3
    seed: int = 0

    @property
    def stored_vectors(self) -> int:
        return len(self.support_)

    def _begin(self, features: int) -> None:
        super()._begin(features)
        self.support_, self.support_targets_ = self.window_views_, self.window_targets_
        self.support_keys_ = self.window_keys_

    def _add_categories(self, count: int) -> None:
        super()._add_categories(count)
        self.support_targets_ = np.pad(self.support_targets_, ((0, 0), (0, count)))

    def _learn(self, arrived: int, random: np.random.Generator) -> None:
        views, targets, keys = self._candidates()
        if len(views) > MOST_SVM_VIEWS:
            raise InputError(
                f"the SVM takes {MOST_SVM_VIEWS:,} views at once, and has {len(views):,}: divide them into more objects"
            )
        gram = views @ views.T
        for category, labels in enumerate(targets.T):
            positive, negative = np.flatnonzero(labels > 0), np.flatnonzero(labels < 0)
            if len(positive) and len(negative):
                members = np.concatenate([positive, negative])
                signed, bias = self._solve(gram, members, len(positive))
                normal = signed @ views[members]
                # Scaled so that support vectors score about 1, which makes categories comparable.
                scale = np.median(np.abs(views[members[signed != 0]] @ normal + bias)) or 1
                self.weights_[category] = np.append(normal, bias) / scale
                labels[members[signed == 0]] = 0
            else:
                self.weights_[category] = 0
                self.weights_[category, -1] = len(positive) > 0
                labels[negative] = 0
        kept = targets.any(1)
        self.support_, self.support_targets_, self.support_keys_ = views[kept], targets[kept], keys[kept]

    def _solve(self, gram: Views, members: NDArray[np.int64], positives: int) -> tuple[NDArray[np.float64], float]:
        return double_max_min_over(gram, members, positives, 1 / self.C if self.C else 0.0, self.steps)

    def _candidates(self) -> tuple[Views, NDArray[np.int8], NDArray[np.int64]]:
        """Each view once. Where a support vector is also in the window, the window's labels win."""
        views, keys = np.vstack([self.support_, self.window_views_]), np.append(self.support_keys_, self.window_keys_)
        targets = np.vstack([self.support_targets_, self.window_targets_])
        first: dict[int, int] = {}
        for at, key in enumerate(keys.tolist()):
            if (earlier := first.setdefault(key, at)) != at:
                np.copyto(targets[earlier], targets[at], where=targets[at] != 0)
        rows = list(first.values())
        return views[rows], targets[rows], keys[rows]
