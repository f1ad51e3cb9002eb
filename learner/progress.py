"""What a run tells whoever is watching it."""

from typing import TYPE_CHECKING

from ..evaluation import Results, TaskResult

if TYPE_CHECKING:
    from .runs.plan import Plan


class Observer:
    """Ignores everything. Override what you want to hear of."""

    def notice(self, text: str) -> None:
        """Something that the user would want to know at once, such as a wait for a node. From any thread."""

    def ingesting(self, images: int) -> None:
        """A source of this many images is about to be copied into the run's store."""

    def begin(self, description: str, total: int) -> None:
        """Some other work on this many images begins."""

    def starting(self, plan: "Plan", learned: int, notes: list[str]) -> None:
        """The run begins, or resumes after `learned` tasks."""

    def learning(self, task: int) -> None:
        """A task begins. Tasks count from 0."""

    def advance(self, images: int) -> None:
        """This many more images have been ingested or trained on."""

    def scored(self, task: int, result: TaskResult) -> None:
        """A task has its test scores. Called in order, for tasks of earlier attempts too."""


class SweepObserver(Observer):
    """Points run in threads of their own, so `advance` and `point_ended` may be called from any."""

    def sweeping(self, points: int, finished: int, merged: int, learners: int, images: int, notes: list[str]) -> None:
        """`merged` more points of the grid were equal to these. `images` are left to train on or take over."""

    def point_ended(self, name: str, results: Results | None, error: str | None) -> None:
        """A point has its results, or has failed."""
