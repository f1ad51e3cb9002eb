"""Teams that runs take turns on, one task at a time. Each run may call from a thread of its own."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, cast

import ray

from ..learner.loop import Assignment
from ..learner.plan import Plan
from ..memory import Memory
from .actors import PROGRESS_SECONDS, ProgressActor
from .calls import Call, Remote, WorkerLost
from .places import Places
from .team import Team, create


class Pool:
    """A team joins once Ray has found room for it, so no run waits for one that other jobs keep out."""

    def __init__(self, memory: Any, places: Places) -> None:
        self.memory = cast(Memory, Remote(memory))
        self.learners = places.learners(ray.cluster_resources())
        self._memory_actor, self._places = memory, places
        self._progress = create(ProgressActor, num_cpus=0)
        self._teams: list[Team] = []
        self._idle: SimpleQueue[Team | Exception] = SimpleQueue()
        self._starting, self._lock, self._closed = ThreadPoolExecutor(self.learners), threading.Lock(), False
        for _ in range(self.learners):
            self._hire()

    def learn(self, assignment: Assignment, advance: Callable[[int], None]) -> bytes:
        with self._team() as team:
            call, done = Call(team.learner.learn.remote(assignment, team.checker, self._progress)), False
            while not done:
                done = call.done(PROGRESS_SECONDS)
                advance(Remote(self._progress).take(assignment.plan.run))
            return call.result()

    def score(self, plan: Plan, task: int, checkpoint: bytes, scoring_key: str) -> Call:
        with self._team() as team:
            call = Call(team.scorer.score.remote(plan, task, checkpoint, scoring_key))
            if team.scorer is team.checker:
                call.result()
            return call

    def close(self) -> None:
        """Calls that are waiting, in any thread, fail."""
        with self._lock:
            self._closed = True
        self._idle.put(WorkerLost("the job was stopped"))
        for team in self._teams:
            team.dismiss()
        self._starting.shutdown()

    def _hire(self) -> None:
        def start(team: Team) -> None:
            try:
                team.start(self._memory_actor)
                self._idle.put(team)
            except Exception as error:
                self._idle.put(error)

        with self._lock:
            if not self._closed:
                self._teams.append(Team(self._places))
                self._starting.submit(start, self._teams[-1])

    @contextmanager
    def _team(self) -> Iterator[Team]:
        team, lost = self._idle.get(), False
        try:
            if isinstance(team, Exception):
                raise team
            yield team
        except WorkerLost:
            lost = True
            raise
        finally:
            if lost and isinstance(team, Team):
                team.dismiss()
                self._hire()
            else:
                self._idle.put(team)
