"""Progress and results on the terminal."""

import time
from datetime import timedelta
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ..evaluation import Results, TaskResult
from ..learner.plan import Plan
from ..learner.progress import Observer
from ..memory import IngestReport

ROW = "{:>5}  {:>7}  {:>6}  {:>6}  {:>7}  {:>6}  {:>12}  {:>8}  {:>9}"
HEADINGS = ("Task", "Classes", "CNN %", "NME %", "Swapped", "Denied", "Samples read", "Training", "Time left")
MOST_NAMED = 4


class Display(Observer):
    """A bar on a terminal, and table rows that also read well in a log."""

    _plan: Plan

    def __init__(self) -> None:
        # Class and file names are text, never markup.
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=120,
            disable=not self._console.is_terminal,
        )
        self._bar = self._progress.add_task("Starting", total=None)
        self._first_task: int | None = None
        self._started = 0.0

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def ingesting(self, images: int) -> None:
        self._progress.reset(self._bar, total=images, description=f"Reading {images:,} files")

    def ingested(self, report: IngestReport, store: Path) -> None:
        self._say(*report.notes, f"Added {report.added:,} images to {store}; {report.already_stored:,} were there.")

    def starting(self, plan: Plan, learned: int, notes: list[str]) -> None:
        self._plan, settings = plan, plan.settings
        self._say(
            *notes,
            f"{len(plan.classes)} classes in {len(plan.tasks)} tasks: {plan.backbone} at {plan.image_size} px, "
            f"{settings.epochs} epochs, {settings.exemplars} exemplars a class, threads: {plan.threads}.",
        )
        if plan.threads != settings.threads:
            self._say(f"Only {plan.threads} of the {settings.threads} threads have a core here, so results can differ.")
        if learned == len(plan.tasks):
            self._say("This folder already holds the run.")
        elif learned:
            self._say(f"Resuming after task {learned}.")
        self._console.print("\n" + ROW.format(*HEADINGS), style="bold")
        self._progress.reset(self._bar, total=sum(plan.train_images[learned:]), description="Starting")

    def learning(self, task: int) -> None:
        if self._first_task is None:
            self._first_task, self._started = task, time.monotonic()
        self._progress.update(self._bar, description=f"Task {task + 1} of {len(self._plan.tasks)}")

    def advance(self, images: int) -> None:
        self._progress.advance(self._bar, images)

    def scored(self, task: int, result: TaskResult) -> None:
        accuracies = (f"{result.accuracy[kind]:.1f}" for kind in ("cnn", "nme"))
        counts = (len(result.swapped), len(result.denied), f"{result.samples_read:,}")
        times = (f"{result.train_seconds:.1f} s", self._time_left(task))
        self._say(ROW.format(task + 1, len(self._plan.classes_after(task)), *accuracies, *counts, *times))
        for outcome, names in ("swapped", result.swapped), ("denied by the quota", result.denied):
            if names:
                worst = ", ".join(f"{name!r} (recall {result.check_recall[name]:.2f})" for name in names[:MOST_NAMED])
                rest = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
                self._console.print(f"{'':7}forgotten, {outcome}: {worst}{rest}", style="dim")

    def finished(self, results: Results, out: Path) -> None:
        averages = ", ".join(f"{kind.upper()} {value:.2f}%" for kind, value in results.average_accuracy.items())
        self._say(f"\nAverage incremental accuracy on {results.scored_on} images: {averages}")
        self._say(f"Report: {out / 'report.html'}")

    def _time_left(self, task: int) -> str:
        bar = self._progress.tasks[0]
        if self._first_task is None or task < self._first_task or not bar.completed or not bar.remaining:
            return ""
        return str(timedelta(seconds=round((time.monotonic() - self._started) * bar.remaining / bar.completed)))

    def _say(self, *lines: str) -> None:
        self._console.print(*lines, sep="\n")
