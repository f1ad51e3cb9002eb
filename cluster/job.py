"""One run, from the user's data to its results."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from ..evaluation import Results
from ..learner.folder import RunFolder
from ..learner.loop import Workers, learn_tasks
from ..learner.plan import allowed_cores
from ..learner.preparation import Data, Job, prepare
from ..learner.progress import Observer
from ..learner.settings import Settings
from ..memory.sources import NAMED
from .joining import joined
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
        return learn_tasks(prepare(found, folder, settings, cores, fresh, observer), _hire, observer)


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
def _hire(job: Job) -> Iterator[Workers]:
    if job.plan.settings.in_process:
        from ..learner.in_process import local_workers

        with local_workers(job) as workers:
            yield workers
    else:
        with nullcontext() if job.plan.settings.address else private_ray(allowed_cores()):
            from .server import find_server, start_memory
            from .team import Team

            yield Team(job.plan, find_server(job.store) or start_memory(job.store)).workers()
