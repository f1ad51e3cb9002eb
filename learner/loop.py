"""The loop over tasks, the same whether its workers are actors or objects in this process."""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from ..evaluation import Results, Score, TaskRecord, TaskResult
from ..memory import InputError, Memory
from .preparation import Job
from .progress import Observer


class PendingScore(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Score: ...


@dataclass(frozen=True)
class Workers:
    """`score` may return before it is done, if it has cores of its own."""

    memory: Memory
    learn: Callable[[int, bytes | None, Callable[[int], None]], bytes]
    score: Callable[[int, bytes, str], PendingScore]


def learn_tasks(job: Job, hire: Callable[[Job], AbstractContextManager[Workers]], observer: Observer) -> Results:
    """Learn and score whatever the run's folder doesn't hold yet, and write the report."""
    plan, folder = job.plan, job.folder
    results = folder.read_results() or Results(
        data=job.data,
        settings=plan.settings.model_dump(mode="json"),
        classes=plan.classes,
        scored_on="validation" if plan.settings.validation else "test",
        notes=job.manifest.notes,
    )
    learned = max(len(results.tasks), folder.last_checkpointed(len(plan.tasks)) + 1)
    observer.starting(plan, learned, results.notes)
    for task, result in enumerate(results.tasks):
        observer.scored(task, result)
    if not results.complete:
        with hire(job) as workers:
            _learn_the_rest(job, results, learned, workers, observer)
    folder.write_report(results)
    return results


def _learn_the_rest(job: Job, results: Results, learned: int, workers: Workers, observer: Observer) -> None:
    plan, folder, key = job.plan, job.folder, job.manifest.scoring_key
    ledger_task = workers.memory.open_run(plan.run, plan.rules, key, folder.path.resolve().name, job.fingerprint)
    if (-1 if ledger_task is None else ledger_task) not in (learned - 1, learned):
        raise InputError(
            f"the checkpoints in {folder.path} don't match the ledger in {job.store}: restore both, or add --fresh"
        )
    scoring: deque[tuple[TaskRecord, PendingScore]] = deque()

    def collect(wait: bool = False) -> None:
        while scoring and (wait or scoring[0][1].done()):
            record, future = scoring.popleft()
            results.tasks.append(TaskResult.combine(record, future.result()))
            folder.write_results(results)
            observer.scored(len(results.tasks) - 1, results.tasks[-1])

    def advance(images: int) -> None:
        observer.advance(images)
        collect()

    for task in range(len(results.tasks), len(plan.tasks)):
        if task >= learned:
            observer.learning(task)
            previous = folder.read_checkpoint(task - 1)[0] if task else None
            folder.write_checkpoint(task, workers.learn(task, previous, advance))
        checkpoint, record = folder.read_checkpoint(task)
        scoring.append((record, workers.score(task, checkpoint, key)))
        collect()
    collect(wait=True)
