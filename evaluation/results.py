"""The content of results.json. Accuracies are percentages, recalls fractions."""

from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, computed_field

from .metrics import Calibration, Score

INCIDENTAL = {"train_seconds", "wait_seconds", "shared"}  # all else is the same when a task is computed again


class TaskRecord(BaseModel):
    """What the learner did in one task. `training` is a hash of its inputs, and `state` one of its outcome."""

    new_classes: list[str]
    check_recall: dict[str, float]
    unchecked: list[str]
    swapped: list[str]
    denied: list[str]
    samples_read: int
    train_images: int
    train_seconds: float
    wait_seconds: float = 0.0
    train_loss: float
    losses: list[float] = []
    device: str
    precision: str
    threads: int
    version: str
    training: str = ""
    state: str = ""
    shared: bool = False


class TaskResult(TaskRecord):
    accuracy: dict[str, float]
    top5: float | None = None
    test_recall: dict[str, float]
    test_recall_nme: dict[str, float]
    calibration: Calibration | None = None

    @classmethod
    def combine(cls, record: TaskRecord, score: Score) -> Self:
        recall: dict[str, Any] = {"test_recall": score.recall["cnn"], "test_recall_nme": score.recall["nme"]}
        return cls(
            **record.model_dump(), accuracy=score.accuracy, top5=score.top5, calibration=score.calibration, **recall
        )


class Results(BaseModel):
    format: int = 1
    data: str
    settings: dict[str, Any]
    classes: list[str]
    scored_on: str
    notes: list[str] = []
    tasks: list[TaskResult] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def average_accuracy(self) -> dict[str, float]:
        """Average incremental accuracy: the mean of the accuracies after each task, the first included."""
        kinds = self.tasks[0].accuracy if self.tasks else {}
        return {kind: fmean(task.accuracy[kind] for task in self.tasks) for kind in kinds}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def average_top5(self) -> float | None:
        """None if a task was scored by a release that didn't measure it."""
        known = [task.top5 for task in self.tasks if task.top5 is not None]
        return fmean(known) if known and len(known) == len(self.tasks) else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def accuracy_matrix(self) -> list[list[float | None]]:
        """A row for each task, with the mean CNN recall then of each task's classes so far, in percent."""
        return [
            [_mean_recall(later.test_recall, task.new_classes) for task in self.tasks[: number + 1]]
            for number, later in enumerate(self.tasks)
        ]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def backward_transfer(self) -> float | None:
        """The earlier tasks' mean change from just after their training to now (Lopez-Paz and Ranzato 2017)."""
        pairs = [
            [_mean_recall(when.test_recall, task.new_classes) for when in (task, self.tasks[-1])]
            for task in self.tasks[:-1]
        ]
        changes = [now - then for then, now in pairs if then is not None and now is not None]
        return fmean(changes) if changes else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return len(self.tasks) == self.settings["tasks"]


def _mean_recall(recall: dict[str, float], classes: list[str]) -> float | None:
    scored = [recall[name] for name in classes if name in recall]
    return 100 * fmean(scored) if scored else None
