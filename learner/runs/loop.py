"""The loop over tasks, the same whether its workers are actors or objects in this process."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Protocol

from ...evaluation import Results, Score, TaskRecord, TaskResult
from ...memory import Memory
from ...memory.errors import CannotResume
from ..progress import Observer
from .cache import TaskCache, training_key
from .plan import Plan
from .preparation import Job


@dataclass(frozen=True)
class Assignment:
    """One task. `previous` is the last task's checkpoint, and `cached` another run's with the training `key`."""

    plan: Plan
    task: int
    previous: bytes | None
    key: str
    cached: bytes | None


class PendingScore(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Score: ...


class Workers(Protocol):
    """`learners` calls can compute at once."""

    memory: Memory
    learners: int

    def close(self) -> None: ...

    def announcement(self, device: str) -> str:
        """What a learner computes on, in a sentence."""

    def learn(self, assignment: Assignment, advance: Callable[[int], None]) -> bytes: ...

    def score(self, plan: Plan, task: int, checkpoint: bytes, scoring_key: str) -> PendingScore:
        """May return before it is done, if it has cores of its own."""


def scored_already(score: Score) -> PendingScore:
    done: Future[Score] = Future()
    done.set_result(score)
    return done


def load_results(job: Job, observer: Observer) -> Results:
    """The results that the run's folder holds, of which the observer is told. A parent's are copied in first."""
    results = job.folder.read_results() or Results(
        data=job.data,
        settings=job.plan.settings.model_dump(mode="json"),
        classes=job.plan.classes,
        scored_on="validation" if job.plan.settings.validation else "test",
        notes=job.manifest.notes,
    )
    if job.parent and not results.tasks:
        last = job.plan.inherited - 1
        job.folder.write_checkpoint(last, job.parent.folder.read_checkpoint(last)[0])
        results.tasks = list(job.parent.results)
        job.folder.write_results(results)
    if job.plan.settings.tensorboard:
        job.folder.write_events(results)
    observer.starting(job.plan, _learned(job, results), results.notes)
    for task, result in enumerate(results.tasks):
        observer.scored(task, result)
    return results


def learn_tasks(job: Job, results: Results, workers: Workers, observer: Observer, cache: TaskCache) -> None:
    """Learn and score whatever `results` doesn't hold yet, and add it."""
    plan, folder, key, learned = job.plan, job.folder, job.manifest.scoring_key, _learned(job, results)
    ledger_task = workers.memory.open_run(plan.run, plan.rules, key, folder.path.resolve().name, job.fingerprint)
    if ledger_task is None and job.parent and learned == plan.inherited:
        ledger_task = learned - 1
        workers.memory.inherit(plan.run, ledger_task, job.exemplars)
    if (-1 if ledger_task is None else ledger_task) not in (learned - 1, learned):
        raise CannotResume(
            f"the checkpoints in {folder.path} don't match the ledger in {job.store}: restore both, or give them up"
        )
    scoring: deque[tuple[TaskRecord, PendingScore]] = deque()

    def collect(wait: bool = False) -> None:
        while scoring and (wait or scoring[0][1].done()):
            record, future = scoring[0]  # it stays until it has succeeded, so that no later one takes its place
            score = cache.scores[record.training, record.state, plan.settings.compare] = future.result()
            scoring.popleft()
            results.tasks.append(TaskResult.combine(record, score))
            folder.write_results(results)
            if plan.settings.tensorboard:
                folder.write_events(results)
            observer.scored(len(results.tasks) - 1, results.tasks[-1])

    def advance(images: int) -> None:
        observer.advance(images)
        collect()

    for task in range(len(results.tasks), len(plan.tasks)):
        if task >= learned:
            observer.learning(task)
            previous, before = folder.read_checkpoint(task - 1) if task else (None, None)
            training = training_key(plan, task, job.fingerprint, before.state if before else "")
            with nullcontext() if plan.trains_on_draws(task) else cache.checkpoint(training, folder, task) as cached:
                assignment = Assignment(plan, task, previous, training, cached)
                folder.write_checkpoint(task, workers.learn(assignment, advance))
        checkpoint, record = folder.read_checkpoint(task)
        known = cache.scores.get((record.training, record.state, plan.settings.compare))
        scoring.append((record, scored_already(known) if known else workers.score(plan, task, checkpoint, key)))
        collect()
    collect(wait=True)


def _learned(job: Job, results: Results) -> int:
    return max(len(results.tasks), job.folder.last_checkpointed(len(job.plan.tasks)) + 1)
