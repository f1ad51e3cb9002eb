"""Compare category learners, with each learner and order of objects as a job for an evaluator actor."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ..evaluation.categories import CategoryResults, History, Trial, follow_protocol, summarise
from ..learner.catalogue import CATEGORY_LEARNERS
from ..learner.categories.comparison_folder import ComparisonFolder
from ..learner.host import allowed_cores
from ..learner.settings import Settings
from ..memory import InputError
from ..memory.errors import name_some
from .joining import joined
from .private_ray import private_ray
from .submitted import located, resolve_paths

MOST_ORDERS = 1000


def compare_categories(
    train: Path | str,
    test: Path | str,
    out: Path | str,
    features: str = "deep",
    backbone: str | None = None,
    learners: Sequence[str] = CATEGORY_LEARNERS,
    orders: int = 10,
    address: str | None = None,
    in_process: bool = False,
    advance: Callable[[int], None] = lambda jobs: None,
) -> CategoryResults:
    """Writes results.json and report.html in `out`."""
    if not learners or set(learners) - set(CATEGORY_LEARNERS) or not 0 < orders <= MOST_ORDERS:
        raise InputError(f"give learners from {name_some(CATEGORY_LEARNERS)}, and from 1 to {MOST_ORDERS} orders")
    from ..learner.categories import LEARNERS
    from ..learner.categories.model import open_features, read_pair

    _, out, place = resolve_paths(train, out, Settings.checked({"address": address, "in_process": in_process}), print)
    (training, testing), extractor = read_pair(located(train), located(test)), open_features(features, backbone)
    folder, estimators = ComparisonFolder(out), {name: LEARNERS[name]() for name in learners}
    with folder.locked():
        folder.require_own_files()
        views, test_views = extractor.fit_transform(training.files), extractor.transform(testing.files)
        trial = Trial(training.categories, views, training.labels, training.objects, test_views, testing.labels)
        jobs = [(name, seed) for seed in range(orders) for name in estimators]
        histories: dict[str, list[History]] = {name: [] for name in estimators}
        with closing(_follow([(estimators[name], seed) for name, seed in jobs], trial, out, place)) as followed:
            for (name, _), history in zip(jobs, followed, strict=True):
                histories[name].append(history)
                advance(1)
        results = summarise(trial, extractor.kind, {n: e.get_params() for n, e in estimators.items()}, histories)
        folder.write_results(results)
        folder.write_report(results)
    return results


def _follow(jobs: list[tuple[Any, int]], trial: Trial, out: Path, place: Settings) -> Generator[History, None, None]:
    if place.in_process:
        yield from (follow_protocol(learner, trial, seed) for learner, seed in jobs)
        return
    with joined(out, place.address) if place.address else private_ray(allowed_cores()):
        yield from _on_actors(jobs, trial)


def _on_actors(jobs: list[tuple[Any, int]], trial: Trial) -> Iterator[History]:
    import ray
    from ray.util import ActorPool

    from .actors import EvaluatorActor
    from .calls import explained

    count = max(1, min(len(jobs), int(ray.available_resources().get("CPU", 0))))
    actor = ray.remote(EvaluatorActor).options(num_cpus=1)
    pool, shared = ActorPool([actor.remote() for _ in range(count)]), ray.put(trial)
    with explained():
        yield from pool.map(lambda actor, job: actor.follow_protocol.remote(job[0], shared, job[1]), jobs)
