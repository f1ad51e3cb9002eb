"""A sweep: many runs on one store, one memory actor and one pool of learners."""

import threading
import traceback
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..evaluation.comparison import Comparison
from ..learner.progress import Observer, SweepObserver
from ..learner.runs.cache import TaskCache
from ..learner.runs.loop import Workers, learn_tasks, load_results
from ..learner.runs.plan import Plan
from ..learner.runs.plugins import explain_failure
from ..learner.settings import Settings
from ..learner.sweeps.folder import Entry, SweepFolder
from ..learner.sweeps.grid import as_grid, expand
from ..learner.sweeps.preparation import Sweep, prepare_sweep
from ..memory import InputError
from ..memory.errors import CannotResume
from .job import opened, resource_request, start_workers
from .resources import cores_of_any
from .submitted import resolve_paths

# More runs than learners are under way, as some are waiting for another's training.
RUNS_PER_LEARNER = 6
SIGNAL_SECONDS = 0.5


def sweep(
    data: Path | str,
    out: Path | str,
    grid: Mapping[str, Any],
    settings: Settings | None = None,
    *,
    fresh: bool = False,
    exclude: Sequence[str] = (),
    per_gpu: int = 1,
    observer: SweepObserver | None = None,
) -> Comparison:
    """Run `settings` with each combination of the grid's values. A point that fails has its `error` set."""
    observer = observer or SweepObserver()
    data, out, settings = resolve_paths(data, out, settings or Settings.checked({}), observer.notice)
    if per_gpu < 1:
        raise InputError("--per-gpu must be 1 or more")
    axes = as_grid(grid)
    points, folder = expand(settings, axes), SweepFolder(out)
    with opened(data, out, settings, exclude, observer) as (found, nodes), folder.locked():
        request = partial(resource_request, settings, nodes, per_gpu=per_gpu)
        threads = request(1, runs=1 if settings.in_process else len(points)).default_threads(nodes)
        replaced = folder.accounts() if fresh else []
        prepared = prepare_sweep(found, folder, points, list(axes), cores_of_any(nodes), threads, fresh, observer)
        left = {entry.name: _tasks_left(prepared, entry, plan) for entry, plan in prepared.points}
        waiting = [(entry, plan) for entry, plan in prepared.points if left[entry.name]]
        images = sum(plan.train_images(task) for entry, plan in waiting for task in left[entry.name])
        tell = partial(observer.sweeping, len(left), len(left) - len(waiting), prepared.merged)
        if waiting:
            needed = request(max(plan.threads for _, plan in waiting), runs=len(waiting))
            with start_workers(prepared.store, settings, [plan for _, plan in waiting], needed, observer) as workers:
                for account in replaced:
                    workers.memory.remove_run(*account)
                tell(min(workers.learners, needed.learners(nodes)), images, prepared.manifest.notes)
                _run_points(prepared, waiting, workers, settings.in_process, observer)
        else:
            tell(0, 0, prepared.manifest.notes)
        for entry, _ in prepared.points if settings.tensorboard else []:  # some may have finished without it
            if folder.is_finished(entry) and (results := folder.results(entry)):
                folder.run(entry).write_events(results)
        return folder.write_report(prepared.manifest)


def _tasks_left(prepared: Sweep, entry: Entry, plan: Plan) -> range:
    results = None
    with suppress(InputError):  # the point will fail with it, and the others go on
        results = prepared.folder.results(entry)
    return range(len(results.tasks) if results else 0, len(plan.tasks))


def _run_points(
    prepared: Sweep, points: list[tuple[Entry, Plan]], workers: Workers, in_turn: bool, observer: SweepObserver
) -> None:
    cache, stopping, telling = TaskCache(), threading.Event(), threading.Lock()
    for entry in prepared.manifest.points:
        cache.add_finished(prepared.folder.run(entry))

    def run_point(point: tuple[Entry, Plan]) -> None:
        (entry, plan), results, error = point, None, None
        folder = prepared.folder.run(entry)
        try:
            with folder.locked():
                folder.error.unlink(missing_ok=True)
                job = prepared.job(entry, plan)
                results = load_results(job, Observer())
                learn_tasks(job, results, workers, observer, cache)
        except Exception as failure:  # a user's own code can raise anything
            if stopping.is_set():
                return
            error = str(failure) if isinstance(failure, InputError | OSError) else explain_failure(failure, plan.code)
            if isinstance(failure, CannotResume):  # --fresh would take all the other points too
                error = f"{failure.args[0]}, and delete {folder.path}"
            folder.write_error(error, traceback.format_exc())
        with telling:
            observer.point_ended(entry.name, results, error)

    if in_turn:
        for point in points:
            run_point(point)
        return
    threads = ThreadPoolExecutor(RUNS_PER_LEARNER * workers.learners)
    try:
        for future in [threads.submit(run_point, point) for point in points]:
            # In steps: a Ctrl-C that another thread receives doesn't wake this one.
            while not wait([future], SIGNAL_SECONDS).done:
                pass
            future.result()
    finally:
        stopping.set()
        workers.close()  # ends the calls that threads are waiting for
        threads.shutdown(cancel_futures=True)
