"""What the category learners share: labels, the window of recent objects, and files."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError, safe_open
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from ...evaluation.categories import by_object
from ...memory import InputError
from ...memory.files import damaged, require_format, write_atomically
from ...memory.records import digest_of

FORMAT = 1
Views = NDArray[np.float32]
Targets = NDArray[np.int8]


def as_targets(labels: NDArray[Any], zero_is_unknown: bool | None) -> tuple[Targets, bool | None]:
    """Labels as 1, -1 and 0 for unknown, and what a 0 among them means from now on. NaN is always unknown.

    Until that is settled, 0 is unknown beside -1, and otherwise no.
    """
    has_zero, has_minus = bool((labels == 0).any()), bool((labels == -1).any())
    if zero_is_unknown is False and has_zero and has_minus:
        raise InputError("these labels have both 0 and -1, and earlier ones used 0 for no: leave unknown ones blank")
    if zero_is_unknown is None and (has_zero or has_minus):
        zero_is_unknown = has_minus
    return np.nan_to_num(np.where(labels == 0, 0 if zero_is_unknown else -1, labels)).astype(np.int8), zero_is_unknown


class CategoryLearner(BaseEstimator):
    """Learns object by object, each time from the views of the last `window` objects.

    Labels have a column for each category: 1, -1 and 0 for unknown, or only 1 and 0 for yes and no.
    """

    window: int
    seed: int
    extras: dict[str, Any]
    categories_: list[str]
    zero_is_unknown_: bool | None
    window_targets_: Targets

    def fit(self, X: ArrayLike, Y: ArrayLike, objects: ArrayLike | None = None, categories: Sequence[str] = ()) -> Self:
        """Start over, and learn the objects in their order of appearance. Without `objects`, all views at once."""
        for name in self._state():
            delattr(self, name)
        views, labels = self._views(X), self._labels(Y)
        self._begin(views.shape[1])
        _, self.zero_is_unknown_ = as_targets(labels, None)
        owners = np.zeros(len(views)) if objects is None else np.asarray(objects)
        if not len(views) == len(labels) == len(owners):
            raise InputError("the labels and the objects need a row for each view")
        for rows in by_object(owners.tolist()).values():
            self.partial_fit(views[rows], labels[rows], categories)
        return self

    def partial_fit(
        self, X: ArrayLike, Y: ArrayLike, categories: Sequence[str] = (), keys: ArrayLike | None = None
    ) -> Self:
        """Learn one more object from its views. `categories` names the columns, which may be new or only some.

        New labels for a view replace its old ones. A view is known again by its integer key, or else by its values.
        """
        views, labels = self._views(X), self._labels(Y)
        names = [str(name) for name in (categories if len(categories) else range(labels.shape[1]))]
        if labels.shape != (len(views), len(set(names))) or len(names) != labels.shape[1]:
            raise InputError("the labels need a row for each view, and a column for each of the distinct categories")
        if not hasattr(self, "categories_"):
            self._begin(views.shape[1])
        if not len(categories):
            names[: len(self.categories_)] = self.categories_[: len(names)]
        given, self.zero_is_unknown_ = as_targets(labels, self.zero_is_unknown_)
        if added := [name for name in names if name not in self.categories_]:
            self.categories_ += added
            self.window_targets_ = np.pad(self.window_targets_, ((0, 0), (0, len(added))))
            self._add_categories(len(added))
        targets = np.zeros((len(views), len(self.categories_)), np.int8)
        targets[:, [self.categories_.index(name) for name in names]] = given
        if (known := targets.any(1)).any():
            keys = [digest_of(view.tobytes()) for view in views] if keys is None else keys
            self._slide_window(views[known], targets[known], np.asarray(keys, np.int64)[known])
            self._learn(int(known.sum()), np.random.default_rng([self.seed, self.objects_seen_]))
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float32]:
        """For each view and each of `categories_`, a score that is positive for yes."""
        check_is_fitted(self, "categories_")
        return self._decide(self._views(X))

    def predict(self, X: ArrayLike) -> Targets:
        """1 for yes. No is -1, or 0 if the labels were."""
        return np.where(self.decision_function(X) > 0, 1, 0 if self.zero_is_unknown_ is False else -1).astype(np.int8)

    @property
    def stored_vectors(self) -> int:
        """Vectors kept for good. The window is not counted."""
        return 0

    @property
    def selected_features(self) -> int:
        """Summed over the categories."""
        return self.n_features_in_ * len(self.categories_)

    def save(self, path: Path | str, extras: Mapping[str, Any] | None = None) -> None:
        """As safetensors. `extras` are arrays or JSON values that go with the model, by default the loaded ones."""
        extras = getattr(self, "extras", {}) if extras is None else extras
        state = self._state() | {f"extra.{name}": value for name, value in extras.items()}
        arrays = {
            name: np.ascontiguousarray(v)
            for name, v in state.items()
            if isinstance(v, np.ndarray) and v.dtype != object
        }
        rest = {
            "class": type(self).__name__,
            "params": self.get_params(),
            "state": {name: v for name, v in state.items() if name not in arrays},
        }
        metadata = {"format": str(FORMAT), "model": json.dumps(rest, default=lambda value: value.tolist())}
        write_atomically(Path(path), safetensors.numpy.save(arrays, metadata))

    @classmethod
    def load(cls, path: Path | str) -> "CategoryLearner":
        """The saved learner, of whichever kind. What was saved with it is in its `extras`."""
        from . import LEARNERS

        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
            require_format(Path(path), int(metadata["format"]), FORMAT)
            model = json.loads(metadata["model"])
            learner = {kind.__name__: kind for kind in LEARNERS.values()}[model["class"]](**model["params"])
            state = model["state"] | safetensors.numpy.load_file(path)
        except (SafetensorError, KeyError, ValueError, TypeError) as error:
            raise damaged(Path(path), "give a file that a category learner saved") from error
        for name in (name for name in state if name.endswith("_") and not name.startswith("_")):
            setattr(learner, name, state[name])
        learner.extras = {name.removeprefix("extra."): v for name, v in state.items() if name.startswith("extra.")}
        return learner

    def _state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def _views(self, X: Any) -> Views:
        views = validate_data(self, X, reset=not hasattr(self, "categories_"), accept_sparse="csr", dtype=np.float32)
        return np.ascontiguousarray(views.toarray() if issparse(views) else views)

    def _labels(self, Y: Any) -> NDArray[np.float64]:
        given = np.asarray(Y.toarray() if issparse(Y) else Y)
        labels = given.astype(float).reshape(len(given), -1)
        if given.dtype == bool and getattr(self, "zero_is_unknown_", None):
            return 2 * labels - 1
        if not np.isin(labels[~np.isnan(labels)], (-1, 0, 1)).all():
            raise InputError("labels must be 1, 0, -1 or NaN, with a column for each category")
        return labels

    def _begin(self, features: int) -> None:
        self.categories_ = []
        self.zero_is_unknown_ = None
        self.objects_seen_ = 0
        self.window_views_, self.window_targets_ = np.empty((0, features), np.float32), np.empty((0, 0), np.int8)
        self.window_objects_, self.window_keys_ = np.empty((2, 0), np.int64)

    def _slide_window(self, views: Views, targets: Targets, keys: NDArray[np.int64]) -> None:
        """A view that is shown again keeps, of its earlier labels, only those that are not given anew."""
        self.objects_seen_ += 1
        kept = self.window_objects_ > self.objects_seen_ - self.window
        old_views, old_targets = self.window_views_[kept], self.window_targets_[kept]
        position = {key: at for at, key in enumerate(keys.tolist())}
        for row, key in enumerate(self.window_keys_[kept].tolist()):
            if key in position:
                replaced = old_targets[row] * (targets[position[key]] != 0)
                self._retract(old_views[[row]], replaced[None])
                old_targets[row] -= replaced
        self.window_keys_ = np.append(self.window_keys_[kept], keys)
        self.window_views_, self.window_targets_ = np.vstack([old_views, views]), np.vstack([old_targets, targets])
        self.window_objects_ = np.append(self.window_objects_[kept], [self.objects_seen_] * len(views))

    def _retract(self, views: Views, targets: Targets) -> None:
        """Labels that were learned, and are being replaced."""

    def _add_categories(self, count: int) -> None:
        raise NotImplementedError

    def _learn(self, arrived: int, random: np.random.Generator) -> None:
        """One training epoch on the window, whose last `arrived` views are new."""
        raise NotImplementedError

    def _decide(self, views: Views) -> NDArray[np.float32]:
        raise NotImplementedError
