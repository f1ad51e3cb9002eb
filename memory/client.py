"""A learner's handle on the memory."""

from collections.abc import Mapping
from dataclasses import dataclass

from .records import Ids, Samples
from .service import Grant, Memory


@dataclass(frozen=True)
class TaskMemory:
    """One task of one run. `memory` is a `Memory`, or anything that forwards calls to one."""

    memory: Memory
    run: str
    task: int

    def begin(self) -> None:
        self.memory.begin_task(self.run, self.task)

    def read_class(self, name: str) -> Samples:
        return self.memory.read_class(self.run, name)

    def draw(self, counts: Mapping[str, int], purpose: str, index: int = 0) -> Grant:
        return self.memory.draw(self.run, self.task, counts, purpose, index)

    def keep(self, exemplars: Mapping[str, Ids]) -> None:
        self.memory.keep(self.run, self.task, exemplars)

    def restore(self, exemplars: Mapping[str, Ids]) -> dict[str, Samples]:
        return self.memory.restore(self.run, self.task, exemplars)
