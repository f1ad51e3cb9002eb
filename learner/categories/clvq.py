"""Category learning vector quantisation (the paper's section II)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .epoch import Epoch, Scores
from .estimator import CategoryLearner, Targets, Views
from .kernels import confidence

LEAST_WEIGHT = 0.05  # so that a feature which only negatives have can still tell them apart


class Explanation(NamedTuple):
    """A category's features by falling weight, and the nodes that vote on it, on those features alone."""

    features: NDArray[np.int64]
    weights: Scores
    nodes: Views
    signs: NDArray[np.int8]


@dataclass(repr=False, eq=False)
class CategoryLVQ(CategoryLearner):
    """Nodes that categories share, and for each category the few features on which it compares them.

    The defaults are the paper's method. A view is an error if its label times its confidence is not over `margin`.
    A change is kept if it gains over `least_gain`, and a category rests after `patience` rounds without one.
    `shift` is added to the confidence of answers. `balanced` gives positive and negative views half of a gain each.
    With `interactive`, every label in the window must come out right, even a lone no.
    """

    rate: float = 0.05
    least_gain: float = 0.01
    patience: int = 20
    margin: float = 0.0
    features_per_step: int = 1
    shift: float = 0.0
    balanced: bool = False
    interactive: bool = False
    window: int = 3
    seed: int = 0

    @property
    def stored_vectors(self) -> int:
        return len(self.nodes_)

    @property
    def selected_features(self) -> int:
        return int(self.selected_.sum())

    def explain(self, category: str) -> Explanation:
        at = self.categories_.index(category)
        weights, members = self.feature_scores()[at], np.flatnonzero(self.signs_[at])
        features = np.flatnonzero(self.selected_[at])
        features = features[np.argsort(-weights[features], kind="stable")]
        return Explanation(features, weights[features], self.nodes_[members][:, features], self.signs_[at, members])

    def can_judge(self, category: int) -> bool:
        """Whether it has nodes both for and against."""
        return bool(self.signs_[category].min(initial=0) < 0 < self.signs_[category].max())

    def feature_scores(self) -> Scores:
        """h: of the labelled views in which a feature was active, the share that were positive."""
        scores = self.positive_counts_ / np.maximum(self.positive_counts_ + self.negative_counts_, 1)
        return np.maximum(scores, LEAST_WEIGHT) if self.interactive else scores

    def _begin(self, features: int) -> None:
        super()._begin(features)
        self.nodes_, self.signs_ = np.empty((0, features), np.float32), np.empty((0, 0), np.int8)
        self.wins_, self.origins_ = np.empty(0, np.int64), np.empty(0, np.int64)
        self.selected_ = np.empty((0, features), bool)
        self.positive_counts_, self.negative_counts_, self.positive_sums_ = np.empty((3, 0, features), np.float32)

    def _add_categories(self, count: int) -> None:
        for name in "signs_", "selected_", "positive_counts_", "negative_counts_", "positive_sums_":
            setattr(self, name, np.pad(getattr(self, name), ((0, count), (0, 0))))

    def _decide(self, views: Views) -> Scores:
        used = np.flatnonzero(self.selected_.any(0))
        columns, nodes = np.ascontiguousarray(views.take(used, 1).T), self.nodes_.take(used, 1)
        weights = self.feature_scores().take(used, 1)
        scores = np.full((len(views), len(self.categories_)), -1, np.float32)
        for at in np.flatnonzero((self.signs_ > 0).any(1)):
            features = np.flatnonzero(self.selected_[at, used])
            scores[:, at] = confidence(columns, nodes, self.signs_[at], features, weights[at]) + self.shift
        return scores

    def _learn(self, arrived: int, random: np.random.Generator) -> None:
        views, targets = self.window_views_[-arrived:], self.window_targets_[-arrived:]
        self._count(views, targets, 1)
        # A node that was made from a view loses the labels which that view has now been denied.
        for node, view in zip(*np.nonzero(self.origins_[:, None] == self.window_keys_[-arrived:]), strict=True):
            self.signs_[self.signs_[:, node] * targets[view] < 0, node] = 0
        Epoch(self, random).optimise()

    def _retract(self, views: Views, targets: Targets) -> None:
        self._count(views, targets, -1)

    def _count(self, views: Views, targets: Targets, times: int) -> None:
        active = (views > 0).astype(np.float32)
        self.positive_counts_ += times * ((targets > 0).T @ active)
        self.negative_counts_ += times * ((targets < 0).T @ active)
        self.positive_sums_ += times * ((targets > 0).T @ views)


@dataclass(repr=False, eq=False)
class MarginLVQ(CategoryLVQ):
    """cLVQ with what the paper's conclusion asks for: a margin, and several features at a step."""

    least_gain: float = 0.003
    patience: int = 5
    margin: float = 0.2
    features_per_step: int = 10
    shift: float = 0.15
    balanced: bool = True
