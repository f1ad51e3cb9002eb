"""cLVQ beside scikit-learn's linear SVC under the same protocol, and cLVQ's time and memory at larger scales.

    python benchmarks/category_speed.py TRAIN.csv TEST.csv [--features parts]

The SVC has a hard margin, and like the incremental SVM trains on its support vectors and the window. The larger sets
are made from the training views: each new object blends two of like labels, and each view drops features at random.
"""

import argparse
import time
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from amu.evaluation.categories import Trial, follow_protocol, summarise
from amu.learner.categories import CategoryLVQ, IncrementalSVM, MarginLVQ
from amu.learner.categories.model import open_features, read_pair


@dataclass(repr=False, eq=False)
class ScikitLearnSVM(IncrementalSVM):
    """Given the kernel matrix that all categories share, which is SVC's fastest way."""

    def _solve(self, gram: np.ndarray, members: np.ndarray, positives: int) -> tuple[np.ndarray, float]:
        labels, signed = np.arange(len(members)) < positives, np.zeros(len(members))
        fitted = SVC(kernel="precomputed", C=1e4).fit(gram[np.ix_(members, members)], labels)
        signed[fitted.support_] = fitted.dual_coef_[0]
        return signed, fitted.intercept_[0]


def at_scale(learner: CategoryLVQ, trial: Trial, objects: int, views: int) -> str:
    random, names, seconds = np.random.default_rng(0), np.unique(trial.objects), []
    for number in range(objects):
        own = np.flatnonzero(np.array(trial.objects) == names[random.integers(len(names))])
        alike = np.flatnonzero(((trial.labels > 0) == (trial.labels[own[0]] > 0)).all(1))
        rows, other = random.choice(own, views), trial.objects[random.choice(alike)]
        borrowed = trial.views[random.choice(np.flatnonzero(np.array(trial.objects) == other), views)]
        made = np.where(random.random(trial.views.shape[1]) < 0.7, trial.views[rows], borrowed)
        made *= random.random(made.shape) < 0.9
        if number == objects - 1:
            tracemalloc.start()
        started = time.perf_counter()
        learner.partial_fit(made, trial.labels[rows])
        seconds.append(time.perf_counter() - started)
    working = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    held = sum(value.nbytes for value in vars(learner).values() if isinstance(value, np.ndarray))
    return (
        f"{objects} objects of {views} views: {sum(seconds):.1f} s, {1000 * np.median(seconds):.0f} ms an object, "
        f"{learner.stored_vectors} nodes, {held / 1e6:.0f} MB held, {working / 1e6:.0f} MB more while learning"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path, nargs=2)
    parser.add_argument("--features", default="deep")
    parser.add_argument("--orders", type=int, default=10)
    options = parser.parse_args()
    (train, test), features = read_pair(*options.tables), open_features(options.features, None)
    views = features.fit_transform(train.files)
    trial = Trial(train.categories, views, train.labels, train.objects, features.transform(test.files), test.labels)

    learners = {"clvq": CategoryLVQ(), "clvq-margin": MarginLVQ(), "SVC": ScikitLearnSVM()}
    with threadpool_limits(1):
        rounds = [
            {name: follow_protocol(each, trial, seed) for name, each in learners.items()}
            for seed in range(options.orders)
        ]
        histories = {name: [found[name] for found in rounds] for name in learners}
        results = summarise(trial, features.kind, {name: {} for name in learners}, histories).learners
        for name, result in results.items():
            ratio = results["SVC"].train_seconds / result.train_seconds
            each = 1000 * np.diff([history.train_seconds for history in histories[name]], prepend=0)
            print(
                f"{name:12} {result.train_seconds:.2f} s, {ratio:.1f} times as fast as SVC;",
                f"an object takes {np.median(each):.1f} ms, {np.percentile(each, 99):.1f} at the 99th percentile;",
                f"{result.stored_vectors:.0f} vectors;",
                {group: round(value, 1) for group, value in result.groups.items()},
            )
        for objects, count in (56, 300), (560, 300):
            print("clvq,", at_scale(CategoryLVQ(), trial, objects, count), flush=True)


if __name__ == "__main__":
    main()
