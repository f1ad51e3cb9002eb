"""One run, from the user's data to its results."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from ..evaluation import Results
from ..learner.progress import Observer
from ..learner.runs.cache import SharedWork
from ..learner.runs.data import Data, require_no_exclusion
from ..learner.runs.folder import RunFolder
from ..learner.runs.loop import Workers, learn_tasks, take_stock
from ..learner.runs.preparation import prepare
from ..learner.settings import Settings
from ..memory.sources import NAMED
from .joining import joined
from .private_ray import private_ray
from .resources import Node, Places, cores_of_any, this_machine
from .submitted import situated


def run(
    data: Path | str,
    out: Path | str,
    settings: Settings | None = None,
    *,
    fresh: bool = False,
    exclude: Sequence[str] = (),
    observer: Observer | None = None,
) -> Results:
    """Learn `data` task by task, or resume doing so, with checkpoints, results and report in `out`."""
    observer = observer or Observer()
    data, out, settings = situated(data, out, settings or Settings.checked({}), observer.notice)
    folder = RunFolder(out)
    with opened(data, out, settings, exclude, observer) as (found, nodes), folder.locked():
        job = prepare(found, folder, settings, cores_of_any(nodes), fresh, observer)
        results = take_stock(job, observer)
        if not results.complete:
            with hired(job.store, settings, places_for(settings, nodes, job.plan.threads), observer) as workers:
                learn_tasks(job, results, workers, observer, SharedWork())
        folder.write_report(results)
        return results


def places_for(settings: Settings, nodes: list[Node], threads: int, runs: int = 1, per_gpu: int = 1) -> Places:
    """A cluster that had GPUs at the start is asked for them, even if the autoscaler has taken them away since."""
    places = Places(threads, settings.device, runs, per_gpu, on_cluster=bool(settings.address))
    return replace(places, device="cuda") if places.on_cluster and "GPU" in places.demand(nodes) else places


@contextmanager
def opened(
    data: Path | str, out: Path, settings: Settings, exclude: Sequence[str], observer: Observer
) -> Iterator[tuple[Data, list[Node]]]:
    """The data, from its server if the cluster has one, and the nodes that could take a learner."""
    if not settings.address:
        yield Data.open(data, out, observer, exclude), [this_machine()]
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
        yield found, await_nodes(places_for(settings, nodes_with({}), settings.threads or 1).demand(), observer.notice)


@contextmanager
def hired(store: Path, settings: Settings, places: Places, observer: Observer) -> Iterator[Workers]:
    """Workers in this process, on the cluster that `opened` joined, or on a private Ray."""
    if settings.in_process:
        from ..learner.runs.in_process import LocalWorkers

        with closing(LocalWorkers(store)) as workers:
            yield workers
        return
    with nullcontext() if settings.address else private_ray(int(this_machine()["CPU"])):
        from .pool import Pool
        from .server import find_server, start_memory

        with closing(Pool(find_server(store) or start_memory(store), places, observer.notice)) as pool:
            pool.await_first_team()
            yield pool
