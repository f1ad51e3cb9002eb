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
    device: str
    precision: str
    threads: int
    version: str
    training: str = ""
    state: str = ""
    shared: bool = False


class TaskResult(TaskRecord):
    accuracy: dict[str, float]
    test_recall: dict[str, float]
    test_recall_nme: dict[str, float]
    calibration: Calibration | None = None

    @classmethod
    def combine(cls, record: TaskRecord, score: Score) -> Self:
        recall: dict[str, Any] = {"test_recall": score.recall["cnn"], "test_recall_nme": score.recall["nme"]}
        return cls(**record.model_dump(), accuracy=score.accuracy, calibration=score.calibration, **recall)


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
    def complete(self) -> bool:
        return len(self.tasks) == self.settings["tasks"]
