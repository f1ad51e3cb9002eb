"""A learner actor and its evaluators, placed so that their compute threads never outnumber the cores."""

import threading
from typing import Any

import ray

from ..learner.host import release
from .actors import EvaluatorActor, LearnerActor
from .calls import Call, Remote, WorkerLost, on_node
from .capacity import as_options
from .resources import Node


class WorkerGroup:
    """The checker computes on the learner's cores while the learner waits for it. A learner with a GPU is its own
    checker, as a GPU may admit only one process.

    With `scorer`, an actor with those resources scores beside the next task. Otherwise the checker does, between tasks.
    """

    def __init__(self, demand: Node, scorer: Node | None = None) -> None:
        self._actors: list[Any] = []
        self._stopped, self._lock = False, threading.Lock()
        self.learner = self._create(LearnerActor, **as_options(demand))
        self.scorer: Any = scorer and self._create(EvaluatorActor, **as_options(scorer))

    def await_capacity(self) -> None:
        Remote(self.learner).gpus()

    def start(self, memory: Any) -> None:
        learner = Remote(self.learner)
        self.checker = self.learner
        if not learner.gpus():  # actors that ask for no CPU start even when all are held
            self.checker = self._create(EvaluatorActor, num_cpus=0, scheduling_strategy=on_node(learner.node()))
        self.scorer = self.scorer or self.checker
        for start in [actor.start.remote(memory, release()) for actor in self._actors]:
            Call(start).result()

    def is_alive(self) -> bool:
        try:
            for actor in self.learner, self.checker:  # a scorer may be busy
                Remote(actor).gpus()
        except WorkerLost:
            return False
        return True

    def shutdown(self) -> None:
        with self._lock:
            self._stopped = True
        for actor in self._actors:
            ray.kill(actor)

    def _create(self, actor: type, **options: Any) -> Any:
        with self._lock:
            if self._stopped:
                raise WorkerLost("the job was stopped")
            self._actors.append(ray.remote(actor).options(**options).remote())
            return self._actors[-1]
