"""The figures by which whole runs are compared."""

from math import ceil
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from .results import Results


def measures(results: Results) -> dict[str, float | None]:
    """Of a finished run. Accuracies and forgetting are in percentage points."""
    tasks = results.tasks
    return {
        **results.average_accuracy,
        **{f"last_{kind}": value for kind, value in tasks[-1].accuracy.items()},
        "top5": results.average_top5,
        "last_top5": tasks[-1].top5,
        "forgetting": forgetting(results),
        "backward_transfer": results.backward_transfer,
        "worst_tenth": worst_tenth(results),
        "train_images": sum(task.train_images for task in tasks),
        "samples_read": sum(task.samples_read for task in tasks),
        "swaps": sum(len(task.swapped) for task in tasks),
        **check_quality(results),
    }


def forgetting(results: Results) -> float | None:
    """The mean over old classes of their best earlier CNN recall less their last (Chaudhry et al. 2018)."""
    *earlier, last = (task.test_recall for task in results.tasks)
    if not earlier:
        return None
    return 100 * fmean(max(recall.get(name, 0) for recall in earlier) - last[name] for name in earlier[-1])


def worst_tenth(results: Results) -> float:
    """The mean CNN recall, after the last task, of the tenth of the classes that have the lowest."""
    recalls = sorted(results.tasks[-1].test_recall.values())
    return 100 * fmean(recalls[: ceil(len(recalls) / 10)])


def checked_and_tested(results: Results) -> NDArray[np.float64]:
    """A row for each check of a class: the recall that it found, and the recall on the scored images."""
    pairs = [
        (recall, task.test_recall[name])
        for task in results.tasks
        for name, recall in task.check_recall.items()
        if name in task.test_recall
    ]
    return np.array(pairs, float).reshape(-1, 2)


def check_quality(results: Results) -> dict[str, float | None]:
    """`check_caught` is the percentage of classes truly below the threshold that the check found so."""
    checked, tested = checked_and_tested(results).T
    truly_low = tested < results.settings["threshold"]
    varied = len(checked) and np.ptp(checked) and np.ptp(tested)
    return {
        "check_correlation": float(np.corrcoef(checked, tested)[0, 1]) if varied else None,
        "check_excess": 100 * float((checked - tested).mean()) if len(checked) else None,
        "check_caught": 100 * float((checked[truly_low] < results.settings["threshold"]).mean())
        if truly_low.any()
        else None,
    }
