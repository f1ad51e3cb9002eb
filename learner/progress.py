"""What a run tells whoever is watching it."""

from ..evaluation import TaskResult
from .plan import Plan


class Observer:
    """Ignores everything. Override what you want to hear of."""

    def ingesting(self, images: int) -> None:
        """A source of this many images is about to be copied into the run's store."""

    def starting(self, plan: Plan, learned: int, notes: list[str]) -> None:
        """The run begins, or resumes after `learned` tasks."""

    def learning(self, task: int) -> None:
        """A task begins. Tasks count from 0."""

    def advance(self, images: int) -> None:
        """This many more images have been ingested or trained on."""

    def scored(self, task: int, result: TaskResult) -> None:
        """A task has its test scores. Called in order, for tasks of earlier attempts too."""
