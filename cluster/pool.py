"""Teams that runs take turns on, one task at a time. Each run may call from a thread of its own.

There is one rule of recovery: make the team again, and redo the task.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar, cast

import ray

from ..evaluation import Score
from ..learner.runs.loop import Assignment
from ..learner.runs.plan import Plan
from ..memory import Memory
from .actors import PROGRESS_SECONDS, ProgressActor
from .calls import Call, Remote, WorkerLost, lasting_here
from .capacity import AUTOSCALER_SECONDS, POLL_SECONDS, REPLACEMENT_SECONDS, Vacancy, nodes_with
from .resources import Places
from .worker_group import Team

ATTEMPTS = 3  # a task that kills its worker would otherwise go on for ever
Result = TypeVar("Result")


class Pool:
    """A team joins once Ray has found room for it, so no run waits for one that other jobs keep out."""

    def __init__(self, memory: Any, places: Places, tell: Callable[[str], None]) -> None:
        nodes = nodes_with({})
        self.memory, self._memory_actor, self._tell = cast(Memory, Remote(memory)), memory, tell
        self.learners = self._posts = places.wanted(nodes)
        self._demand, self._scorer = places.demand(nodes), None
        if places.runs == 1 and not places.on_cluster and nodes[0]["CPU"] >= 2 * places.threads:
            self._scorer = {"CPU": places.threads, "GPU": int("GPU" in self._demand and nodes[0].get("GPU", 0) > 1)}
        self._progress = ray.remote(ProgressActor).options(**lasting_here()).remote()
        self._teams: set[Team] = set()
        self._placed: set[Team] = set()
        self._idle: SimpleQueue[Team | Exception] = SimpleQueue()
        self._tell_wait = tell if places.on_cluster else lambda _: None  # a private Ray has no other work to wait for
        self._vacancy = Vacancy(self._demand, self._tell_wait, AUTOSCALER_SECONDS)
        self._hiring, self._scoring = ThreadPoolExecutor(self.learners), ThreadPoolExecutor(self.learners)
        self._lock, self._closed = threading.Lock(), False
        for _ in range(self.learners):
            self._hiring.submit(self._hire)

    def await_first_team(self) -> None:
        self._idle.put(self._take())

    def learn(self, assignment: Assignment, advance: Callable[[int], None]) -> bytes:
        counted = 0

        def on(team: Team) -> bytes:
            nonlocal counted
            advance(-counted)  # those of a lost attempt
            call = Call(team.learner.learn.remote(assignment, team.checker, self._progress))
            counted, done = 0, False
            while not done:
                done = call.done(PROGRESS_SECONDS)
                counted += (images := Remote(self._progress).take(assignment.plan.run))
                advance(images)
            return call.result()

        return self._on_a_team(on, f"learning task {assignment.task + 1}")

    def score(self, plan: Plan, task: int, checkpoint: bytes, scoring_key: str) -> Future[Score]:
        def start(team: Team) -> Call:
            return Call(team.scorer.score.remote(plan, task, checkpoint, scoring_key))

        doing = f"scoring task {task + 1}"
        beside = self._scorer and self._on_a_team(start, doing)

        def finish() -> Score:
            with suppress(WorkerLost):
                if beside:
                    return beside.result()
            return self._on_a_team(lambda team: start(team).result(), doing)

        future = self._scoring.submit(finish)
        if not beside:
            future.result()
        return future

    def close(self) -> None:
        """Calls that are waiting, in any thread, fail."""
        with self._lock:
            self._closed = True
        self._idle.put(WorkerLost("the job was stopped"))
        for team in list(self._teams):
            team.dismiss()
        for threads in self._hiring, self._scoring:
            threads.shutdown()

    def _on_a_team(self, work: Callable[[Team], Result], doing: str, attempts: int = ATTEMPTS) -> Result:
        team = self._take()
        try:
            result = work(team)
        except WorkerLost as error:
            self._replace(team)
            if attempts == 1 or self._closed:
                raise
            self._tell(f"While {doing}, {error}. Trying again.")
            return self._on_a_team(work, doing, attempts - 1)
        except BaseException:
            # After some errors, CUDA fails every later call of the process.
            self._replace(team) if "GPU" in self._demand else self._idle.put(team)
            raise
        self._idle.put(team)
        return result

    def _take(self) -> Team:
        while True:
            try:
                team = self._idle.get(timeout=POLL_SECONDS)
            except Empty:
                if not self._placed:
                    self._vacancy.check()
                continue
            if isinstance(team, Exception):
                self._idle.put(team)  # for the other threads
                raise team
            if team.is_whole():
                return team
            self._replace(team)

    def _replace(self, team: Team) -> None:
        self._dismiss(team)
        with self._lock:
            if not self._closed:
                self._hiring.submit(self._hire)

    def _dismiss(self, team: Team) -> None:
        self._vacancy = Vacancy(self._demand, self._tell_wait, REPLACEMENT_SECONDS)
        self._teams.discard(team)
        self._placed.discard(team)
        team.dismiss()

    def _hire(self, attempts: int = ATTEMPTS) -> None:
        """One node that can't start a team doesn't end the job, as long as another can."""
        with self._lock:
            if self._closed:
                return
            self._teams.add(team := Team(self._demand, self._scorer))
        try:
            team.await_room()
            self._placed.add(team)
            team.start(self._memory_actor)
            self._idle.put(team)
        except Exception as error:
            self._dismiss(team)
            if attempts > 1:
                return self._hire(attempts - 1)
            with self._lock:
                self._posts -= 1
                if not self._posts:
                    self._idle.put(error)
                elif not self._closed:
                    self._tell(f"A learner could not be started: {error}")
