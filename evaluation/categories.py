"""The cLVQ paper's protocol (section III): objects arrive one by one, and all test views are scored after each."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

COLOURS = {"black", "blue", "brown", "gray", "green", "grey", "orange", "pink", "purple", "red", "white", "yellow"}


@dataclass(frozen=True)
class Trial:
    """Labels are 1, -1 or NaN, with a column for each category."""

    categories: list[str]
    views: NDArray[np.float32]
    labels: NDArray[np.float64]
    objects: list[str]
    test_views: NDArray[np.float32]
    test_labels: NDArray[np.float64]


@dataclass(frozen=True)
class History:
    """One order of the objects, with a row after each. Accuracies have a column for each category."""

    balanced_accuracy: NDArray[np.float64]
    accuracy: NDArray[np.float64]
    train_seconds: NDArray[np.float64]
    stored_vectors: NDArray[np.int64]
    selected_features: NDArray[np.int64]


class LearnerResult(BaseModel):
    """Means over the orders, after the last object. `curves` have a value after each object."""

    settings: dict[str, Any]
    balanced_accuracy: dict[str, float]
    accuracy: dict[str, float]
    groups: dict[str, float]
    groups_by_order: dict[str, list[float]]
    train_seconds: float
    stored_vectors: float
    selected_features: float
    group_curves: dict[str, list[float]]
    curves: dict[str, list[float]]


class CategoryResults(BaseModel):
    """`always_no` is the plain accuracy of answering no to everything."""

    format: int = 1
    features: str
    orders: int
    groups: dict[str, list[str]]
    always_no: dict[str, float]
    unscored: list[str]
    learners: dict[str, LearnerResult]


def by_object(objects: Iterable[Any]) -> dict[Any, list[int]]:
    """Each object's rows, in the order of appearance."""
    rows = defaultdict(list)
    for row, name in enumerate(objects):
        rows[name].append(row)
    return rows


def follow_protocol(learner: Any, trial: Trial, seed: int) -> History:
    """`learner` is an unfitted estimator."""
    from sklearn.base import clone

    first = np.concatenate([np.flatnonzero(column == sign)[:3] for column in trial.labels.T for sign in (1, -1)])
    clone(learner).partial_fit(trial.views[first], trial.labels[first])  # so that compiling is not timed
    learner, rows, seconds = clone(learner).set_params(seed=seed), [], 0.0
    objects = by_object(trial.objects)
    for name in np.random.default_rng(seed).permutation(sorted(objects)):
        views, labels = trial.views[objects[name]], trial.labels[objects[name]]
        started = time.perf_counter()
        learner.partial_fit(views, labels, trial.categories)
        seconds += time.perf_counter() - started
        scores = accuracies(learner.decision_function(trial.test_views) > 0, trial.test_labels)
        rows.append((*scores, seconds, learner.stored_vectors, learner.selected_features))
    return History(*map(np.array, zip(*rows, strict=True)))


def accuracies(yes: NDArray[np.bool_], labels: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Balanced and plain, in percent, over the views whose label is known. NaN without both kinds of view."""
    hits = np.array([(yes & (labels > 0)).sum(0), (~yes & (labels < 0)).sum(0)])
    counts = np.array([(labels > 0).sum(0), (labels < 0).sum(0)])
    with np.errstate(invalid="ignore"):
        return 100 * (hits / counts).mean(0), 100 * hits.sum(0) / counts.sum(0)


def summarise(
    trial: Trial, features: str, settings: dict[str, dict[str, Any]], histories: dict[str, list[History]]
) -> CategoryResults:
    """Categories that are named after a colour are one group, and the rest are the other."""
    balanced, always_no = accuracies(np.zeros(trial.test_labels.shape, bool), trial.test_labels)
    scored = {name: at for at, name in enumerate(trial.categories) if not np.isnan(balanced[at])}
    groups: dict[str, list[str]] = {}
    for name in scored:
        groups.setdefault("colour" if name in COLOURS else "shape", []).append(name)

    def result(learner: str) -> LearnerResult:
        found = {
            key: np.array([vars(history)[key] for history in histories[learner]]) for key in History.__annotations__
        }
        by_group = {
            g: found["balanced_accuracy"][:, :, [scored[n] for n in names]].mean(2) for g, names in groups.items()
        }
        final = {key: values[:, -1].mean(0) for key, values in found.items()}
        resources = [key for key in found if not key.endswith("accuracy")]
        return LearnerResult(
            settings=settings[learner],
            balanced_accuracy={name: final["balanced_accuracy"][at] for name, at in scored.items()},
            accuracy={name: final["accuracy"][at] for name, at in scored.items()},
            groups={group: fmean(values[:, -1]) for group, values in by_group.items()},
            groups_by_order={group: values[:, -1].tolist() for group, values in by_group.items()},
            group_curves={group: values.mean(0).tolist() for group, values in by_group.items()},
            curves={key: found[key].mean(0).tolist() for key in resources},
            **{key: final[key] for key in resources},
        )

    return CategoryResults(
        features=features,
        orders=len(next(iter(histories.values()))),
        groups=groups,
        always_no={name: always_no[at] for name, at in scored.items()},
        unscored=[name for name in trial.categories if name not in scored],
        learners={learner: result(learner) for learner in histories},
    )
