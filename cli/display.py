"""A run's progress and results on the terminal."""

import time
from datetime import timedelta
from pathlib import Path

from ..evaluation import Results, TaskResult
from ..learner.catalogue import ALL_IMAGES
from ..learner.runs.plan import Plan
from .terminal import Terminal

ROW = "{:>5}  {:>7}  {:>6}  {:>6}  {:>7}  {:>6}  {:>12}  {:>8}  {:>9}"
HEADINGS = ("Task", "Classes", "CNN %", "NME %", "Swapped", "Denied", "Samples read", "Training", "Time left")
MOST_NAMED = 4


class Display(Terminal):
    _plan: Plan
    _first_task: int | None = None
    _started = 0.0
    _has_headings = False

    def starting(self, plan: Plan, learned: int, notes: list[str]) -> None:
        self._plan, settings = plan, plan.settings
        kept = f"{settings.exemplars:,} exemplars a class" if settings.exemplars < ALL_IMAGES else "all images kept"
        if settings.total_exemplars is not None:
            kept = f"{settings.total_exemplars:,} exemplars in all"
        self._say(
            *notes,
            f"{len(plan.classes)} classes in {len(plan.tasks)} tasks: {settings.backbone} at {plan.image_size} px, "
            f"{'frozen' if settings.frozen else f'{settings.epochs} epochs'}, {kept}, threads: {plan.threads}.",
        )
        if plan.threads != settings.threads:
            self._say(f"Only {plan.threads} of the {settings.threads} threads have a core here, so results can differ.")
        if learned == len(plan.tasks):
            self._say("This folder already holds the run.")
        elif learned > plan.inherited:
            self._say(f"Resuming after task {learned}.")
        self.begin("Starting", 1)

    def learning(self, task: int) -> None:
        if self._first_task is None:
            self._first_task, self._started = task, time.monotonic()
            self.begin("", self._plan.train_images_from(task))
        self._progress.update(self._bar, description=f"Task {task + 1} of {len(self._plan.tasks)}")

    def scored(self, task: int, result: TaskResult) -> None:
        if not self._has_headings:
            self._console.print("\n" + ROW.format(*HEADINGS), style="bold")
            self._has_headings = True
        accuracies = (f"{result.accuracy[kind]:.1f}" for kind in ("cnn", "nme"))
        counts = (len(result.swapped), len(result.denied), f"{result.samples_read:,}")
        times = (f"{result.train_seconds:.1f} s", self._time_left(task))
        self._say(ROW.format(task + 1, len(self._plan.classes_after(task)), *accuracies, *counts, *times))
        if compared := [f"{kind} {result.accuracy[kind]:.1f}%" for kind in self._plan.compared]:
            self._say(f"{'':7}on the same features: {', '.join(compared)}")
        for outcome, names in ("swapped", result.swapped), ("denied by the quota", result.denied):
            if names and not self._plan.streams(task):
                recall = {name: f" (recall {value:.2f})" for name, value in result.check_recall.items()}
                worst = ", ".join(f"{name!r}{recall.get(name, '')}" for name in names[:MOST_NAMED])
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
