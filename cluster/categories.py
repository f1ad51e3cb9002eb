"""Compare category learners, with each learner and order of objects as a job for an evaluator actor."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ..evaluation.categories import CategoryResults, History, Trial, follow_protocol, summarise
from ..learner.catalogue import CATEGORY_LEARNERS
from ..learner.out_folder import read_model
from ..learner.plan import allowed_cores
from ..learner.settings import Settings
from ..memory import InputError
from ..memory.errors import name_some
from ..memory.files import lock, write_atomically, write_json
from .joining import joined
from .private_ray import private_ray
from .submitted import situated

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
    from ..evaluation.category_report import render_categories
    from ..learner.categories import LEARNERS
    from ..learner.categories.teaching import open_features, read_pair

    (training, testing), extractor = read_pair(Path(train), Path(test)), open_features(features, backbone)
    _, out, place = situated(train, out, Settings.checked({"address": address, "in_process": in_process}), print)
    out.mkdir(parents=True, exist_ok=True)
    with lock(out / ".run.lock", if_taken=f"another job is using {out}: wait for it, or give another --out"):
        if (
            not read_model(out / "results.json", CategoryResults, "give another --out")
            and (out / "report.html").exists()
        ):
            raise InputError(f"{out} has a report.html that is not a comparison's: give another --out")
        views, test_views = extractor.fit_transform(training.files), extractor.transform(testing.files)
        trial = Trial(
            training.categories, views, training.labels, np.array(training.objects), test_views, testing.labels
        )
        estimators = {name: LEARNERS[name]() for name in learners}
        jobs = [(name, seed) for seed in range(orders) for name in estimators]
        histories: dict[str, list[History]] = {name: [] for name in estimators}
        with (
            nullcontext()
            if in_process
            else joined(out, place.address)
            if place.address
            else private_ray(allowed_cores())
        ):
            follow = _in_turn if in_process else _on_actors
            for (name, _), history in zip(
                jobs, follow([(estimators[n], seed) for n, seed in jobs], trial), strict=True
            ):
                histories[name].append(history)
                advance(1)
        results = summarise(trial, extractor.kind, {n: e.get_params() for n, e in estimators.items()}, histories)
        write_json(out / "results.json", results.model_dump(mode="json"))
        write_atomically(out / "report.html", render_categories(results).encode())
    return results


def _in_turn(jobs: list[tuple[Any, int]], trial: Trial) -> Iterator[History]:
    return (follow_protocol(learner, trial, seed) for learner, seed in jobs)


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
