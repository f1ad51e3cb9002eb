"""One run, from the user's data to its results."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from ..evaluation import Results
from ..learner.host import may_have_gpu
from ..learner.progress import Observer
from ..learner.runs.cache import TaskCache
from ..learner.runs.data import Data, require_no_exclusion
from ..learner.runs.folder import RunFolder
from ..learner.runs.loop import Workers, learn_tasks, load_results
from ..learner.runs.plan import Plan
from ..learner.runs.preparation import prepare
from ..learner.runs.saving import save_model
from ..learner.settings import Settings
from ..memory import InputError
from ..memory.sources import NAMED
from .joining import joined
from .private_ray import private_ray
from .resources import Node, ResourceRequest, cores_of_any, this_machine
from .submitted import located, resolve_paths


def run(
    data: Path | str,
    out: Path | str,
    settings: Settings | None = None,
    *,
    fresh: bool = False,
    exclude: Sequence[str] = (),
    start_from: Path | str | None = None,
    observer: Observer | None = None,
) -> Results:
    """Learn `data` task by task, or resume doing so, with checkpoints, results, report and model in `out`.

    With `start_from`, go on from the run in that folder: with its settings, and the classes that it has not learned.
    """
    observer = observer or Observer()
    data, out, settings = resolve_paths(data, out, settings or Settings.checked({}), observer.notice)
    folder = RunFolder(out)
    with opened(data, out, settings, exclude, observer) as (found, nodes), folder.locked():
        parent = located(start_from) if start_from else None
        replaced = folder.accounts() if fresh else []
        job = prepare(found, folder, settings, cores_of_any(nodes), fresh, observer, parent)
        results = load_results(job, observer)
        if not results.complete:
            with start_workers(
                job.store, settings, [job.plan], resource_request(settings, nodes, job.plan.threads), observer
            ) as workers:
                for account in replaced:
                    workers.memory.remove_run(*account)
                learn_tasks(job, results, workers, observer, TaskCache())
        folder.write_report(results)
        folder.write_for_paper(results)
        try:
            save_model(folder, job.manifest, results, job.plan.code)
        except InputError as error:  # the run itself has succeeded
            observer.notice(f"The run's model is not saved: {error}")
        return results


def resource_request(
    settings: Settings, nodes: list[Node], threads: int, runs: int = 1, per_gpu: int = 1
) -> ResourceRequest:
    """A cluster that had GPUs at the start is asked for them, even if the autoscaler has taken them away since."""
    if settings.workers > 1 and per_gpu > 1:
        raise InputError("data-parallel workers can't share a GPU: leave --per-gpu out")
    request = ResourceRequest(threads, settings.device, runs, per_gpu, bool(settings.address), settings.workers)
    return replace(request, device="cuda") if request.on_cluster and "GPU" in request.demand(nodes) else request


@contextmanager
def opened(
    data: Path | str, out: Path, settings: Settings, exclude: Sequence[str], observer: Observer
) -> Iterator[tuple[Data, list[Node]]]:
    """The data, from its server if the cluster has one, and the nodes that could take a learner."""
    if not settings.address:
        nodes = [this_machine(settings.device)]
        if (slots := max(1, resource_request(settings, nodes, 1).slots(nodes))) < settings.workers:
            raise InputError(
                f"--data-parallel {settings.workers} needs a core or a GPU for each worker, and this machine has room "
                f"for {slots}"
            )
        yield Data.open(data, out, observer, exclude), nodes
        return
    with joined(Path(data), settings.address):
        from .calls import Remote
        from .capacity import await_nodes, nodes_with
        from .server import find_server

        server = None if data in NAMED else find_server(Path(data))
        if server:
            require_no_exclusion(data, exclude)
            found = Data.of_store(Path(data), Remote(server).classes())
        else:
            found = Data.open(data, out, observer, exclude)
        yield (
            found,
            await_nodes(resource_request(settings, nodes_with({}), settings.threads or 1).demand(), observer.notice),
        )


@contextmanager
def start_workers(
    store: Path, settings: Settings, plans: Sequence[Plan], request: ResourceRequest, observer: Observer
) -> Iterator[Workers]:
    """Workers for these plans: in this process, on the cluster that `opened` joined, or on a private Ray."""
    if settings.in_process:
        from ..learner.runs.in_process import LocalWorkers

        with closing(LocalWorkers(store)) as workers:
            observer.notice(workers.announcement(settings.device))
            yield workers
        return
    with nullcontext() if settings.address else _on_this_machine(settings.device, observer):
        from .frozen_features import tables_for
        from .pool import Pool
        from .server import find_server, start_memory

        memory = find_server(store) or start_memory(store)
        with closing(Pool(memory, request, observer.notice, tables_for(plans, memory, request, observer))) as pool:
            observer.notice(pool.announcement(settings.device))
            yield pool


def _on_this_machine(device: str, observer: Observer) -> AbstractContextManager[object]:
    machine = this_machine(device)
    if device == "auto" and may_have_gpu() and not machine["GPU"]:  # the learner won't see it, and can't say why
        from ..learner.models.hardware import Hardware

        if warning := Hardware.find(device).warning:
            observer.notice(warning)
    return private_ray(int(machine["CPU"]), int(machine["GPU"]))
