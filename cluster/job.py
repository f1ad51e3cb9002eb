"""One run, from the user's data to its results."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from ..evaluation import Results
from ..learner.data import Data
from ..learner.folder import RunFolder
from ..learner.loop import Workers, learn_tasks, take_stock
from ..learner.plan import allowed_cores
from ..learner.preparation import prepare
from ..learner.progress import Observer
from ..learner.settings import Settings
from ..learner.sharing import SharedWork
from ..memory.sources import NAMED
from .joining import joined
from .places import Places
from .private_ray import private_ray


def run(
    data: Path | str,
    out: Path | str,
    settings: Settings | None = None,
    *,
    fresh: bool = False,
    observer: Observer | None = None,
) -> Results:
    """Learn `data` task by task, or resume doing so, with checkpoints, results and report in `out`."""
    settings, observer = settings or Settings.checked({}), observer or Observer()
    folder = RunFolder(Path(out))
    with opened(data, folder.path, settings.address) as (found, cores), folder.locked():
        job = prepare(found, folder, settings, cores, fresh, observer)
        results = take_stock(job, observer)
        if not results.complete:
            with hired(job.store, settings, Places(job.plan.threads, settings.device != "cpu")) as workers:
                learn_tasks(job, results, workers, observer, SharedWork())
        folder.write_report(results)
        return results


@contextmanager
def opened(data: Path | str, out: Path, address: str | None) -> Iterator[tuple[Data, int]]:
    """The data, from its server if the cluster has one, and the most cores that a learner can get."""
    if not address:
        yield Data.open(data, out), allowed_cores()
        return
    with joined(Path(data), address):
        import ray

        from .calls import Remote
        from .server import find_server

        server = None if data in NAMED else find_server(Path(data))
        found = Data.of_store(Path(data), Remote(server).classes()) if server else Data.open(data, out)
        cores = max(int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
        yield found, cores or allowed_cores()


@contextmanager
def hired(store: Path, settings: Settings, places: Places) -> Iterator[Workers]:
    """Workers in this process, on the cluster that `opened` joined, or on a private Ray."""
    if settings.in_process:
        from ..learner.in_process import LocalWorkers

        with closing(LocalWorkers(store)) as workers:
            yield workers
        return
    with nullcontext() if settings.address else private_ray(allowed_cores()):
        from .pool import Pool
        from .server import find_server, start_memory

        with closing(Pool(find_server(store) or start_memory(store), places)) as pool:
            yield pool
