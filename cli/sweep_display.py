"""A sweep's progress and its table on the terminal."""

from pathlib import Path

from ..evaluation import Results
from ..evaluation.comparison import Comparison, Spread, describe
from ..learner.progress import SweepObserver
from .terminal import Terminal


class SweepDisplay(Terminal, SweepObserver):
    failures = 0
    _points = _ended = 0

    def sweeping(self, points: int, finished: int, merged: int, learners: int, images: int, notes: list[str]) -> None:
        self._points, self._ended = points, finished
        equal = f" Another {merged} differ from these only in settings without effect." if merged else ""
        self._say(*notes, f"Points: {points}, of which {finished} are done. Learners at once: {learners}.{equal}")
        self.begin("Training", images)

    def point_ended(self, name: str, results: Results | None, error: str | None) -> None:
        self._ended += 1
        self.failures += bool(error)
        averages = results.average_accuracy.items() if results else ()
        outcome = f"FAILED: {error}" if error else ", ".join(f"{kind.upper()} {mean:.2f}%" for kind, mean in averages)
        self._say(f"[{self._ended}/{self._points}] {name}: {outcome}")

    def compared(self, comparison: Comparison, out: Path) -> None:
        headings = "  ".join(f"{kind.upper() + ' %':>13}" for kind in comparison.kinds)
        self._console.print(f"\n{headings}  Seeds  Scored on   Settings", style="bold")
        for row in comparison.rows:
            accuracies = "  ".join(f"{_spelled(row.summary.get(kind)):>13}" for kind in comparison.kinds)
            self._say(f"{accuracies}  {len(row.points):5}  {row.runs[0].scored_on:10}  {describe(row.labels)}")
        tasks = [task for point in comparison.points if point.results for task in point.results.tasks]
        shared = sum(task.shared for task in tasks)
        self._say(f"\nTasks of all points in the folder: {len(tasks) - shared:,} trained, {shared:,} shared.")
        self._say(f"Report: {out / 'report.html'}")


def _spelled(spread: Spread | None) -> str:
    if not spread:
        return ""
    return f"{spread.mean:.2f}" + ("" if spread.deviation is None else f" ± {spread.deviation:.2f}")
