"""Teams that runs take turns on, one task at a time. Each run may call from a thread of its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    def __init__(self, memory: Any, places: Places) -> None:
        self.memory = cast(Memory, Remote(memory))
        self.learners = places.learners(ray.cluster_resources())
        self._memory_actor, self._places = memory, places
        self._progress = create(ProgressActor, num_cpus=0)
        self._teams: list[Team] = []
        self._idle: list[Team] = []
        self._free, self._lock, self._closed = threading.Semaphore(self.learners), threading.Lock(), False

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
            for team in self._teams:
                team.dismiss()

    @contextmanager
    def _team(self) -> Iterator[Team]:
        with self._free:
            with self._lock:
                if self._closed:
                    raise WorkerLost("the job was stopped")
                if is_new := not self._idle:
                    self._teams.append(Team(self._places))
                team = self._teams[-1] if is_new else self._idle.pop()
            try:
                if is_new:
                    team.start(self._memory_actor)
                yield team
            except WorkerLost:  # the next task gets a new team in its place
                team.dismiss()
                raise
            except Exception:
                self._idle.append(team)
                raise
            self._idle.append(team)
