"""A run's workers as plain objects in this process."""

from collections.abc import Callable
from pathlib import Path

from ...memory import Memory
from ..models.hardware import Hardware
from .evaluator import Evaluator
from .loop import Assignment, PendingScore, scored_already
from .plan import Plan
from .task import TaskLearner


class LocalWorkers:
    learners = 1

    def __init__(self, store: Path) -> None:
        self.memory = Memory(store)

    def close(self) -> None:
        self.memory.close()

    def announcement(self, device: str) -> str:
        return Hardware.find(device).announcement()

    def learn(self, assignment: Assignment, advance: Callable[[int], None]) -> bytes:
        return TaskLearner(assignment, self.memory, Evaluator(assignment.plan, self.memory).check, advance).learn()

    def score(self, plan: Plan, task: int, checkpoint: bytes, scoring_key: str) -> PendingScore:
        return scored_already(Evaluator(plan, self.memory).score(task, checkpoint, scoring_key))
