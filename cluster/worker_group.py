"""A learner actor and its evaluators, placed so that their compute threads never outnumber the cores."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ..learner.host import release
from .actors import EvaluatorActor, LearnerActor
from .calls import Call, Remote, WorkerLost, on_node, results
from .capacity import as_options
from .resources import Node

NOTICE_SECONDS = 45  # Ray takes up to about this long to notice that a node is gone


class WorkerGroup:
    """The checker computes on the learner's cores while the learner waits for it. A learner with a GPU is its own
    checker, as a GPU may admit only one process.

    With `scorer`, an actor with those resources scores beside the next task. Otherwise the checker does, between tasks.
    With several data-parallel `workers`, `assistants` train along with the learner. All get their places at once, so
    that no two groups hold a part each.
    """

    def __init__(self, demand: Node, scorer: Node | None = None, workers: int = 1) -> None:
        self._actors: list[Any] = []
        self._stopped, self._lock = False, threading.Lock()
        options: dict[str, Any] = as_options(demand)
        self._placement = placement_group([dict(demand)] * workers) if workers > 1 else None
        if self._placement:
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(self._placement)
        self.learner, *self.assistants = (self._create(LearnerActor, **options) for _ in range(workers))
        self.scorer: Any = scorer and self._create(EvaluatorActor, **as_options(scorer))

    def await_capacity(self) -> None:
        Remote(self.learner).gpus()

    def start(self, memory: Any, tables: Sequence[Any] = ()) -> None:
        """`tables` refer to frozen features that have been computed already."""
        learner = Remote(self.learner)
        self.checker = self.learner
        if not learner.gpus():  # actors that ask for no CPU start even when all are held
            self.checker = self._create(EvaluatorActor, num_cpus=0, scheduling_strategy=on_node(learner.node()))
        self.scorer = self.scorer or self.checker
        for start in [actor.start.remote(memory, release(), *tables) for actor in self._actors]:
            Call(start).result()
        if self.assistants:
            workers = [self.learner, *self.assistants]
            meeting = learner.open_meeting(len(workers))
            results([Call(actor.join.remote(*meeting, rank, len(workers))) for rank, actor in enumerate(workers)])

    @contextmanager
    def blaming_the_lost(self) -> Iterator[None]:
        """When a data-parallel worker dies, the others fail too, perhaps before Ray has noticed."""
        try:
            yield
        except RuntimeError as error:
            if self.assistants and not self._answer_or_are_busy():
                raise WorkerLost("a worker died") from error
            raise

    def _answer_or_are_busy(self) -> bool:
        asked = [actor.gpus.remote() for actor in (self.learner, *self.assistants)]
        answered, _ = ray.wait(asked, num_returns=len(asked), timeout=NOTICE_SECONDS)
        try:
            results([Call(answer) for answer in answered])
        except WorkerLost:
            return False
        return True

    def is_alive(self) -> bool:
        try:
            for actor in self.learner, self.checker, *self.assistants:  # a scorer may be busy
                Remote(actor).gpus()
        except WorkerLost:
            return False
        return True

    def shutdown(self) -> None:
        with self._lock:
            self._stopped = True
        for actor in self._actors:
            ray.kill(actor)
        if self._placement:
            remove_placement_group(self._placement)

    def _create(self, actor: type, **options: Any) -> Any:
        with self._lock:
            if self._stopped:
                raise WorkerLost("the job was stopped")
            self._actors.append(ray.remote(actor).options(**options).remote())
            return self._actors[-1]
