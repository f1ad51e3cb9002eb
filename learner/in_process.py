"""A run's workers as plain objects in this process."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from ..evaluation import Score
from ..memory import Memory
from .evaluator import Evaluator
from .loop import Workers
from .preparation import Job
from .task import Learner


@contextmanager
def local_workers(job: Job) -> Iterator[Workers]:
    with Memory(job.store) as memory:
        evaluator = Evaluator(job.plan, memory)

        def score(task: int, checkpoint: bytes, scoring_key: str) -> Future[Score]:
            done: Future[Score] = Future()
            done.set_result(evaluator.score(task, checkpoint, scoring_key))
            return done

        yield Workers(memory, Learner(job.plan, memory, evaluator.check).learn, score)
