"""A learner actor and its evaluators, placed so that their compute threads never outnumber the cores."""

from typing import Any

import ray

from .actors import EvaluatorActor, LearnerActor
from .calls import Call, Remote
from .places import Places


class Team:
    """The checker computes on the learner's cores while the learner waits for it.

    A run on its own gets an actor for scoring if there are cores for both. Otherwise the checker scores, between tasks.
    """

    def __init__(self, places: Places) -> None:
        resources = ray.cluster_resources()
        gpus, threads = places.gpus(resources), places.threads
        # Actors that ask for no CPU start even when all are held.
        self.checker = self.scorer = create(EvaluatorActor, num_cpus=0)
        self.learner = create(LearnerActor, num_cpus=threads, num_gpus=min(gpus, 1 / places.per_gpu))
        if places.runs == 1 and ray.available_resources().get("CPU", 0) >= threads and resources["CPU"] >= 2 * threads:
            self.scorer = create(EvaluatorActor, num_cpus=threads, num_gpus=int(gpus > 1))
        self._actors = {self.learner, self.checker, self.scorer}

    def start(self, memory: Any) -> None:
        gpus = Remote(self.learner).gpus()
        for start in [actor.start.remote(memory, gpus) for actor in self._actors]:
            Call(start).result()

    def dismiss(self) -> None:
        for actor in self._actors:
            ray.kill(actor)


def create(actor: type, **options: Any) -> Any:
    return ray.remote(actor).options(**options).remote()
