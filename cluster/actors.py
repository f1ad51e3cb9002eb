"""The actors. Each wraps a plain class, and loads torch only in its own process."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import ray

from ..evaluation import RecallCheck, Score
from ..evaluation.metrics import Labels
from ..learner.plan import Plan
from ..memory import Memory
from ..memory.allocator import keep_freed_memory
from ..memory.ledger import Spent
from ..memory.records import Pixels
from .calls import Remote
from .metrics import Metrics
from .private_ray import restore_home

if TYPE_CHECKING:
    from ..learner.evaluator import Evaluator
    from ..learner.task import Learner

PROGRESS_SECONDS = 2.0
SERVER_SPARE_BYTES = 64 << 20


class Actor:
    def gpus(self) -> list[str]:
        """The GPUs that Ray gave to this actor."""
        return [str(gpu) for gpu in ray.get_gpu_ids()]


class MemoryActor(Actor, Memory):
    def __init__(self, store: Path) -> None:
        restore_home()
        keep_freed_memory(SERVER_SPARE_BYTES)
        super().__init__(store)
        self._metrics = Metrics(store)

    def retire(self) -> None:
        """Free the store, and end without being restarted."""
        self.close()
        ray.actor.exit_actor()

    def _count_draw(self, run: str, before: Spent, after: Spent, seconds: float) -> None:
        super()._count_draw(run, before, after, seconds)
        self._metrics.count_draw(self._allowance(run).label, before, after, seconds)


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


class ProgressActor:
    """Holds the count of images trained, so that the learner needs no second thread to answer for it.

    An actor with threads computes off its main one, where a step was measured to be over a tenth slower.
    """

    _trained = 0

    def report(self, trained: int) -> None:
        self._trained = trained

    def trained(self) -> int:
        return self._trained


class LearnerActor(Actor):
    _learner: "Learner"
    _trained = 0
    _reported_at = 0.0

    def start(self, plan: Plan, memory: Any, evaluator: Any, progress: Any) -> None:
        restore_home()
        from ..learner.task import Learner

        self._learner = Learner(plan, cast(Memory, Remote(memory)), Remote(evaluator).check)
        self._progress = progress

    def learn(self, task: int, previous: bytes | None) -> bytes:
        checkpoint = self._learner.learn(task, previous, self._count)
        Remote(self._progress).report(self._trained)
        return checkpoint

    def _count(self, images: int) -> None:
        self._trained += images
        if time.monotonic() - self._reported_at > PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            self._progress.report.remote(self._trained)
