"""Worker groups that runs take turns on, one task at a time. Each run may call from a thread of its own.

There is one rule of recovery: make the group again, and redo the task.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar, cast

from ..evaluation import Score
from ..learner.runs.loop import Assignment
from ..learner.runs.plan import Plan
from ..memory import Memory
from .actors import PROGRESS_SECONDS
from .calls import Call, Remote, WorkerLost, results
from .capacity import AUTOSCALER_SECONDS, POLL_SECONDS, REPLACEMENT_SECONDS, CapacityWait, nodes_with
from .resources import Node, ResourceRequest
from .worker_group import WorkerGroup

ATTEMPTS = 3  # a task that kills its worker would otherwise go on for ever
Part = TypeVar("Part")
Result = TypeVar("Result")


class Pool:
    """A group joins once Ray has found room for it, so no run waits for one that other jobs keep out."""

    def __init__(
        self, memory: Any, request: ResourceRequest, tell: Callable[[str], None], tables: Sequence[Any] = ()
    ) -> None:
        """`tables` refer to frozen features for every worker."""
        self._tables = tables
        nodes = nodes_with({})
        self.memory, self._memory_actor, self._tell = cast(Memory, Remote(memory)), memory, tell
        self.learners = self._startable = request.wanted(nodes)
        self._demand, self._workers = request.demand(nodes), request.workers
        self._scorer: Node | None = None
        has_room_for_more = all(
            nodes[0].get(name, 0) >= (request.workers + 1) * amount for name, amount in self._demand.items()
        )
        if request.runs == 1 and not request.on_cluster and has_room_for_more:
            self._scorer = self._demand
        self._groups: set[WorkerGroup] = set()
        self._placed: set[WorkerGroup] = set()
        self._idle: SimpleQueue[WorkerGroup | Exception] = SimpleQueue()
        self._tell_wait = tell if request.on_cluster else lambda _: None  # a private Ray has no other work to wait for
        self._capacity_wait = CapacityWait(self._demand, self._tell_wait, AUTOSCALER_SECONDS, self._workers)
        self._starting, self._calling = ThreadPoolExecutor(self.learners), ThreadPoolExecutor(self.learners)
        self._lock, self._closed = threading.Lock(), False
        for _ in range(self.learners):
            self._starting.submit(self._start_group)

    def announcement(self, device: str) -> str:
        """It waits for the first group."""
        return self._on_a_group(lambda group: Remote(group.learner).announcement(device), "starting")

    def learn(self, assignment: Assignment, advance: Callable[[int], None]) -> bytes:
        counted = 0

        def on(group: WorkerGroup) -> bytes:
            nonlocal counted
            advance(-counted)  # those of a lost attempt
            call = Call(group.learner.learn.remote(assignment, group.checker, self._memory_actor))
            helping = [] if assignment.cached else [Call(each.assist.remote(assignment)) for each in group.assistants]
            counted, done = 0, False
            while not done:
                done = call.done(PROGRESS_SECONDS)
                counted += (images := Remote(self._memory_actor).take_progress(assignment.plan.run))
                advance(images)
                # The others would wait for one that has failed, or fail for lack of it with less to say.
                results([each for each in helping if each.done()])
            return results([*helping, call])[-1]

        return self._on_a_group(on, f"learning task {assignment.task + 1}")

    def score(self, plan: Plan, task: int, checkpoint: bytes, scoring_key: str) -> Future[Score]:
        def start(group: WorkerGroup) -> Call:
            return Call(group.scorer.score.remote(plan, task, checkpoint, scoring_key))

        doing = f"scoring task {task + 1}"
        beside = self._scorer and self._on_a_group(start, doing)

        def finish() -> Score:
            with suppress(WorkerLost):
                if beside:
                    return beside.result()
            return self._on_a_group(lambda group: start(group).result(), doing)

        future = self._calling.submit(finish)
        if not beside:
            future.result()
        return future

    def map(self, work: Callable[[Any, Part], Result], parts: Iterable[Part], doing: str) -> Iterator[Result]:
        """What `work(learner, part)` gives for each part in turn. Whichever learners are free compute them."""
        return self._calling.map(
            lambda part: self._on_a_group(lambda group: work(Remote(group.learner), part), doing), parts
        )

    def close(self) -> None:
        """Calls that are waiting, in any thread, fail."""
        with self._lock:
            self._closed = True
        self._idle.put(WorkerLost("the job was stopped"))
        for group in list(self._groups):
            group.shutdown()
        for threads in self._starting, self._calling:
            threads.shutdown()

    def _on_a_group(self, work: Callable[[WorkerGroup], Result], doing: str, attempts: int = ATTEMPTS) -> Result:
        group = self._take()
        try:
            with group.blaming_the_lost():
                result = work(group)
        except WorkerLost as error:
            self._replace(group)
            if attempts == 1 or self._closed:
                raise
            self._tell(f"While {doing}, {error}. Trying again.")
            return self._on_a_group(work, doing, attempts - 1)
        except BaseException:
            # After some errors, CUDA fails every later call of the process. Data-parallel workers are out of step.
            if "GPU" in self._demand or group.assistants:
                self._replace(group)
            else:
                self._idle.put(group)
            raise
        self._idle.put(group)
        return result

    def _take(self) -> WorkerGroup:
        while True:
            try:
                group = self._idle.get(timeout=POLL_SECONDS)
            except Empty:
                if not self._placed:
                    self._capacity_wait.check()
                continue
            if isinstance(group, Exception):
                self._idle.put(group)  # for the other threads
                raise group
            if group.is_alive():
                return group
            self._replace(group)

    def _replace(self, group: WorkerGroup) -> None:
        self._shutdown(group)
        with self._lock:
            if not self._closed:
                self._starting.submit(self._start_group)

    def _shutdown(self, group: WorkerGroup) -> None:
        self._capacity_wait = CapacityWait(self._demand, self._tell_wait, REPLACEMENT_SECONDS, self._workers)
        self._groups.discard(group)
        self._placed.discard(group)
        group.shutdown()

    def _start_group(self, attempts: int = ATTEMPTS) -> None:
        """One node that can't start a group doesn't end the job, as long as another can."""
        with self._lock:
            if self._closed:
                return
            self._groups.add(group := WorkerGroup(self._demand, self._scorer, self._workers))
        try:
            group.await_capacity()
            self._placed.add(group)
            group.start(self._memory_actor, self._tables)
            self._idle.put(group)
        except Exception as error:
            self._shutdown(group)
            if attempts > 1:
                return self._start_group(attempts - 1)
            with self._lock:
                self._startable -= 1
                if not self._startable:
                    self._idle.put(error)
                elif not self._closed:
                    self._tell(f"A learner could not be started: {error}")
