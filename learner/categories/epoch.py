"""One training epoch of cLVQ (the paper's section II.C)."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .kernels import adapt, confidence

if TYPE_CHECKING:
    from .clvq import CategoryLVQ

Scores = NDArray[np.float32]


class Epoch:
    """The optimisation loop of Figure 2, on one window."""

    def __init__(self, model: "CategoryLVQ", random: np.random.Generator) -> None:
        self.model, self.random = model, random
        self.views, self.targets = model.window_views_, model.window_targets_.T.copy()
        self.columns, self.active = np.ascontiguousarray(self.views.T), self.views > 0
        self.weights, self.tested = model.feature_scores(), model.selected_.copy()
        self.features = [np.flatnonzero(selected) for selected in model.selected_]
        positive, negative = self.targets > 0, self.targets < 0
        self.present = np.flatnonzero(positive.any(1) | (model.interactive & (model.signs_ > 0).any(1))).tolist()
        kinds = (positive, negative) if model.balanced else (positive | negative,)
        self.shares = np.mean([kind / np.maximum(kind.sum(1, keepdims=True), 1) for kind in kinds], 0)
        # Ties between features go to the one seen in more positives, then to the more active one.
        self.ranking = {c: np.lexsort((-model.positive_sums_[c], -model.positive_counts_[c])) for c in self.present}

    def optimise(self) -> None:
        model = self.model
        for category in self.present:
            if not (model.signs_[category] > 0).any():
                self._initialise(category)
        self._adapt_nodes(np.flatnonzero((model.signs_ > 0).any(1)).tolist())
        fruitless, unsettled = dict.fromkeys(self.present, 0), self.present
        while margins := {c: found for c in unsettled if self._errors(c, found := self._margins(c)).any()}:
            gained = [category for category in margins if self._test_features(category, margins)]
            gained += self._test_nodes(margins)
            fruitless |= {category: 0 if category in gained else fruitless[category] + 1 for category in margins}
            # Moving nodes can undo each gain, so the paper's own stop is needed too.
            unsettled = [c for c in margins if fruitless[c] < model.patience and not self.tested[c].all()]
            self._adapt_nodes(unsettled)
        for category in range(len(self.targets)) if model.interactive else ():
            self._insist(category)
        for category, features in enumerate(self.features):
            model.selected_[category, features] = True

    def _initialise(self, category: int) -> None:
        ranking = self.ranking[category]
        feature = ranking[self.weights[category, ranking].argmax()]
        self.features[category], self.tested[category, feature] = np.union1d(self.features[category], [feature]), True
        positives = np.flatnonzero(self.targets[category] > 0)
        self._add_node(positives[self.columns[feature, positives].argmax()], category)

    def _insist(self, category: int) -> None:
        """Give each view that is still answered wrongly a node, and a feature if another node looks just like it."""
        model, targets = self.model, self.targets[category]
        if (targets < 0).any() and not (model.signs_[category] < 0).any():  # kept for when a positive comes
            self._add_node(int(targets.argmin()), category)
        hopeless = np.zeros(len(targets), bool)
        while (
            self.model.can_judge(category)
            and (wrong := (self._margins(category) + targets * model.shift <= 0) & (targets != 0) & ~hopeless).any()
        ):
            view = int(wrong.argmax())
            gaps = np.abs(model.nodes_[model.signs_[category] == -targets[view]] - self.views[view])
            nearest = gaps[gaps[:, self.features[category]].sum(1).argmin()]
            if nearest[self.features[category]].sum() > 1e-3 * nearest.max():
                self._add_node(view, category)
            elif nearest.max() > 0:
                self.features[category] = np.append(self.features[category], nearest.argmax())
                continue
            hopeless[view] = self._margins(category)[view] + targets[view] * model.shift <= 0

    def _add_node(self, view: int, category: int) -> None:
        self._add_nodes([view], self.targets[:, [view]] * (np.arange(len(self.targets)) == category)[:, None])

    def _adapt_nodes(self, categories: list[int]) -> None:
        model, order = self.model, self.random.permutation(len(self.views))
        for c in filter(self.model.can_judge, categories):
            signs, features, weights = model.signs_[c], self.features[c], self.weights[c]
            adapt(
                self.views,
                self.targets[c],
                order,
                model.nodes_,
                signs,
                model.wins_,
                features,
                weights,
                float(model.rate),
            )

    def _test_features(self, category: int, margins: dict[int, Scores]) -> bool:
        """Step 1: try the features that score best, and that are active in the missed positives."""
        if not self.model.can_judge(category):
            return False
        missed = self._errors(category, margins[category]) & (self.targets[category] > 0)
        merit = self.weights[category] + self.active[missed].sum(0, np.float32) / max(missed.sum(), 1)
        ranking = self.ranking[category][~self.tested[category, self.ranking[category]]]
        chosen = ranking[np.argsort(-merit[ranking], kind="stable")[: self.model.features_per_step]]
        self.tested[category, chosen] = True
        before, self.features[category] = self.features[category], np.concatenate([self.features[category], chosen])
        if not (gained := self._gains(category, margins)):
            self.features[category] = before
        return gained

    def _test_nodes(self, margins: dict[int, Scores]) -> list[int]:
        """Step 2: try views with the most errors as nodes, until each erroneous category has one."""
        model, wrong = self.model, np.zeros(self.targets.shape, bool)
        for category, found in margins.items():
            wrong[category] = self._errors(category, found)
        chosen, waiting, ties = [], wrong.any(1), self.random.random(len(self.views))
        errors = wrong.sum(0)
        while waiting.any():
            chosen.append(int((errors + ties).argmax()))
            served = waiting & wrong[:, chosen[-1]]
            errors -= wrong[served].sum(0)
            waiting &= ~served
        first, gained = len(model.nodes_), []
        self._add_nodes(chosen, self.targets[:, chosen] * wrong[:, chosen])
        for category in np.flatnonzero(wrong.any(1)).tolist():
            if self._gains(category, margins):
                gained.append(category)
            else:
                model.signs_[category, first:] = 0
        if not (used := model.signs_.any(0)).all():
            model.nodes_, model.wins_, model.origins_ = model.nodes_[used], model.wins_[used], model.origins_[used]
            model.signs_ = np.ascontiguousarray(model.signs_[:, used])
        return gained

    def _add_nodes(self, views: list[int], signs: NDArray[np.int8]) -> None:
        model = self.model
        model.nodes_ = np.concatenate([model.nodes_, self.views[views]])
        model.signs_ = np.ascontiguousarray(np.concatenate([model.signs_, signs], 1))
        model.wins_ = np.concatenate([model.wins_, np.zeros(len(views), np.int64)])
        model.origins_ = np.concatenate([model.origins_, model.window_keys_[views]])

    def _margins(self, c: int) -> Scores:
        return self.targets[c] * confidence(
            self.columns, self.model.nodes_, self.model.signs_[c], self.features[c], self.weights[c]
        )

    def _errors(self, category: int, margins: Scores) -> NDArray[np.bool_]:
        return (margins <= self.model.margin) & (self.targets[category] != 0)

    def _gains(self, category: int, margins: dict[int, Scores]) -> bool:
        """Whether the model does better now than `margins` has it. If so, `margins` is brought up to date."""
        now, before, margin = self._margins(category), margins[category], self.model.margin
        change = np.minimum(now, margin) - np.minimum(before, margin) if margin else 1.0 * (now > 0) - (before > 0)
        if gained := bool(self.shares[category] @ change > self.model.least_gain):
            margins[category] = now
        return gained
