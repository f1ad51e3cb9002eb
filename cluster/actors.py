"""The actors. Each wraps a plain class, and loads torch only in its own process."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import ray

from ..evaluation import RecallCheck, Score
from ..evaluation.metrics import Labels
from ..learner.plan import Plan
from ..memory import Memory
from ..memory.records import Pixels
from .calls import Remote
from .private_ray import restore_home

if TYPE_CHECKING:
    from ..learner.evaluator import Evaluator
    from ..learner.task import Learner


class Actor:
    def gpus(self) -> list[str]:
        """The GPUs that Ray gave to this actor."""
        return [str(gpu) for gpu in ray.get_gpu_ids()]


class MemoryActor(Actor, Memory):
    def __init__(self, store: Path) -> None:
        restore_home()
        super().__init__(store)


class EvaluatorActor(Actor):
    _evaluator: "Evaluator"

    def start(self, plan: Plan, memory: Any, borrowed_gpus: list[str]) -> None:
        """Apart from the constructor, whose errors reach the driver only as a dead actor."""
        restore_home()
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpus() or borrowed_gpus)
        from ..learner.evaluator import Evaluator

        self._evaluator = Evaluator(plan, cast(Memory, Remote(memory)))

    def check(self, snapshot: bytes, images: Pixels, labels: Labels) -> RecallCheck:
        return self._evaluator.check(snapshot, images, labels)

    def score(self, task: int, checkpoint: bytes, scoring_key: str) -> Score:
        return self._evaluator.score(task, checkpoint, scoring_key)


class LearnerActor(Actor):
    _learner: "Learner"
    _trained = 0

    def start(self, plan: Plan, memory: Any, evaluator: Any) -> None:
        restore_home()
        from ..learner.task import Learner

        self._learner = Learner(plan, cast(Memory, Remote(memory)), Remote(evaluator).check)

    def learn(self, task: int, previous: bytes | None) -> bytes:
        return self._learner.learn(task, previous, self._count)

    @ray.method(concurrency_group="progress")
    def trained(self) -> int:
        """Images trained on since the actor started. Answers while a task is running."""
        return self._trained

    def _count(self, images: int) -> None:
        self._trained += images
