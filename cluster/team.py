"""One run's actors, placed so that their compute threads never outnumber the cores."""

from collections.abc import Callable
from typing import Any, cast

import ray

from ..learner.loop import Workers
from ..learner.plan import Plan
from ..memory import Memory
from .actors import PROGRESS_SECONDS, EvaluatorActor, LearnerActor, ProgressActor
from .calls import Call, Remote


class Team:
    """The checker computes on the learner's cores while the learner waits for it.

    Scoring gets its own actor if there are cores for both. Otherwise the checker does it, between tasks.
    """

    def __init__(self, plan: Plan, memory: Any) -> None:
        resources = ray.cluster_resources()
        gpus = 0 if plan.settings.device == "cpu" else int(resources.get("GPU", 0))
        self.memory = memory
        # Actors that ask for no CPU start even when all are held.
        self.checker = self.scorer = _create(EvaluatorActor, num_cpus=0).remote()
        self.progress = _create(ProgressActor, num_cpus=0).remote()
        self.learner = _create(LearnerActor, num_cpus=plan.threads, num_gpus=min(gpus, 1)).remote()
        if resources["CPU"] >= 2 * plan.threads:
            self.scorer = _create(EvaluatorActor, num_cpus=plan.threads, num_gpus=int(gpus > 1)).remote()

        learner_gpus = Remote(self.learner).gpus()
        starts = [self.learner.start.remote(plan, self.memory, self.checker, self.progress)]
        starts += [actor.start.remote(plan, self.memory, learner_gpus) for actor in {self.checker, self.scorer}]
        for start in starts:
            Call(start).result()
        self._reported = 0

    def workers(self) -> Workers:
        return Workers(cast(Memory, Remote(self.memory)), self._learn, self._score)

    def _learn(self, task: int, previous: bytes | None, advance: Callable[[int], None]) -> bytes:
        call = Call(self.learner.learn.remote(task, previous))
        done = False
        while not done:
            done = call.done(PROGRESS_SECONDS)
            trained = Remote(self.progress).trained()
            advance(trained - self._reported)
            self._reported = trained
        return call.result()

    def _score(self, task: int, checkpoint: bytes, scoring_key: str) -> Call:
        call = Call(self.scorer.score.remote(task, checkpoint, scoring_key))
        if self.scorer is self.checker:
            call.done(timeout=None)
        return call


def _create(actor: type, **options: Any) -> Any:
    return ray.remote(**options)(actor)
