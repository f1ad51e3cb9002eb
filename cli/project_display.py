"""A project's standing and its predictions on the terminal."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from ..evaluation.standing import ClassStanding, Standing
from ..learner.project.folder import Version
from ..learner.project.predictor import Prediction
from .terminal import Terminal

MOST_LISTED = 30
MOST_RIVALS = 3


class ProjectDisplay(Terminal):
    def changed(self, standing: Standing, project: Path) -> None:
        """Of many classes, the new ones and the worst."""
        self._say(*standing.notes)
        listed = sorted(standing.worst_first(), key=lambda pair: not pair[1].new)[:MOST_LISTED]
        self._classes(standing, listed, "held-out images")
        if rest := len(standing.classes) - len(listed):
            self._say(f"  and {rest:,} more, which 'amu project status' lists")
        worse = sorted((pair for pair in standing.classes.items() if pair[1].change < 0), key=lambda p: p[1].change)
        for name, entry in worse[:MOST_LISTED]:
            self._say(f"{name!r} got worse: {-entry.change} fewer recognised, and {_taken_for(entry)}.")
        if len(worse) > MOST_LISTED:
            self._say(f"Another {len(worse) - MOST_LISTED:,} classes got worse.")
        if not worse and not all(entry.new for entry in standing.classes.values()):
            self._say("No class got worse.")
        if standing.suspects:
            self._say(f"Images that are probably mislabelled: {standing.suspects:,}. The report shows them.")
        self._say(f"Report: {project / 'report.html'}")

    def status(self, standing: Standing, history: list[Version]) -> None:
        if history:
            last = history[-1]
            self._say(f"Backbone: {last.source} at {last.image_size} px, {'fine-tuned' if last.tuned else 'frozen'}.")
            self._say(f"Last change: the {last.change} of {last.date}.")
        self._classes(standing, standing.worst_first(), "held-out images")

    def evaluated(self, standing: Standing) -> None:
        self._classes(standing, standing.worst_first(), "images")
        self._say(*standing.notes)

    def _classes(self, standing: Standing, listed: list[tuple[str, ClassStanding]], images: str) -> None:
        score = (
            f"{standing.recognised:,} of {standing.scored:,} {images} are recognised ({standing.accuracy or 0:.1f}%)"
        )
        self._say(f"Classes: {len(standing.classes):,}. {score if standing.scored else 'No image can be scored'}.")
        width = max((len(name) for name, _ in listed), default=0)
        for name, entry in listed:
            words = [
                f"{entry.recognised:>3} of {entry.scored} recognised" if entry.scored else "  too few to hold one out"
            ]
            words += [_taken_for(entry)] * bool(entry.taken_for)
            words += [f"learned from {entry.taught:,}"] * bool(entry.taught)
            self._say(f"  {name:{width}} {'new' if entry.new else '':3} {'; '.join(words)}")


def _taken_for(entry: ClassStanding) -> str:
    rivals = ", ".join(f"{name!r} ({count})" for name, count in islice(entry.taken_for.items(), MOST_RIVALS))
    return f"taken for {rivals}{' and others' * (len(entry.taken_for) > MOST_RIVALS)}"


def print_predictions(predictions: list[Prediction], csv: bool) -> None:
    if csv:
        from ..evaluation.pages import as_csv

        return print(as_csv([_record(prediction) for prediction in predictions]).decode(), end="")
    read = [prediction for prediction in predictions if not prediction.error]
    paths, labels = (
        max(map(len, column), default=0) for column in ([p.path for p in read], [p.label or "" for p in read])
    )
    for each in read:
        others = ", ".join(f"{label} {share:.0%}" for label, share in _runners_up(each) if share >= 0.005)
        remarks = ["unlike anything taught"] * bool(each.unfamiliar) + [f"then {others}"] * bool(others)
        print(f"{each.path:{paths}}  {each.label:{labels}}  {each.confidence:4.0%}  {'; '.join(remarks)}".rstrip())


def _runners_up(prediction: Prediction) -> Iterable[tuple[str, float]]:
    return islice(prediction.top.items(), 1, None)


def _record(prediction: Prediction) -> dict[str, Any]:
    record = {key: getattr(prediction, key) for key in ("path", "label", "confidence", "unfamiliar")}
    for rank, (label, share) in enumerate(_runners_up(prediction), 2):
        record |= {f"label_{rank}": label, f"confidence_{rank}": share}
    return record | {"error": prediction.error}
