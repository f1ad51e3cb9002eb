"""One run, from the user's data to its results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..evaluation import Results
from ..learner.folder import RunFolder
from ..learner.loop import Workers, learn_tasks
from ..learner.plan import allowed_cores
from ..learner.preparation import Data, Job, prepare
from ..learner.progress import Observer
from ..learner.settings import Settings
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
    observer = observer or Observer()
    folder = RunFolder(Path(out))
    opened = Data.open(data, folder.path)
    with folder.locked():
        job = prepare(opened, folder, settings or Settings.checked({}), allowed_cores(), fresh, observer)
        return learn_tasks(job, _hire, observer)


@contextmanager
def _hire(job: Job) -> Iterator[Workers]:
    if job.plan.settings.in_process:
        from ..learner.in_process import local_workers

        with local_workers(job) as workers:
            yield workers
    else:
        with private_ray(allowed_cores()):
            from .team import Team

            yield Team(job.plan, job.store).workers()
