"""A training loop's handles on the memory."""

import os
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from .errors import InputError
from .ledger import Rules
from .records import Ids
from .samples import Grant, Samples
from .service import Memory


class TaskMemory:
    """One task of one run. `memory` is a `Memory`, or anything that forwards calls to one."""

    def __init__(self, memory: Memory, run: str, task: int) -> None:
        self.memory, self.run, self.task = memory, run, task
        self._draws: Counter[str] = Counter()
        self._pid = os.getpid()

    def begin(self) -> None:
        self.memory.begin_task(self.run, self.task)

    def read_class(self, name: str) -> Samples:
        return self.memory.read_class(self.run, name)

    def draw(
        self,
        counts: Mapping[str, int],
        purpose: str = "swap",
        index: int | None = None,
        starts: Mapping[str, int] | None = None,
    ) -> Grant:
        """Without an `index`, each purpose's draws are numbered in turn, so a redone task repeats them for free."""
        if index is None and os.getpid() != self._pid:  # each copy would count from the same number
            raise InputError("in a worker process, give each draw an index of its own, such as its step's number")
        number = self._draws[purpose] if index is None else index
        grant = self.memory.draw(self.run, self.task, counts, purpose, number, starts)
        if index is None:
            self._draws[purpose] += 1
        return grant

    def read_before(self) -> Counter[str]:
        """The samples of each class that earlier tasks drew."""
        return sum((Counter(self.memory.usage(self.run, task)) for task in range(self.task)), Counter())

    def keep(self, exemplars: Mapping[str, Ids]) -> None:
        self.memory.keep(self.run, self.task, exemplars)

    def restore(self) -> dict[str, Samples]:
        return self.memory.restore(self.run, self.task)


class Run:
    """For your own loop. Giving the same `name` again takes up the run in the task that it had reached."""

    def __init__(self, memory: Memory, rules: Rules, name: str | None = None) -> None:
        self._memory, self.rules, self.name = memory, rules, name or secrets.token_hex(8)
        self._task = memory.open_run(self.name, rules, self.name) or 0

    def __iter__(self) -> Iterator[tuple[TaskMemory, list[str]]]:
        """Begins each task in turn, and gives its handle and its new classes."""
        for number in range(self._task, len(self.rules.tasks)):
            task = TaskMemory(self._memory, self.name, number)
            task.begin()
            self._task = number
            yield task, list(self.rules.tasks[number])

    def test_images(self, names: Sequence[str]) -> dict[str, Samples]:
        return self._memory.scoring_images(self.name, self.name, [names] if isinstance(names, str) else list(names))
