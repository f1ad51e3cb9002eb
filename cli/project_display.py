"""A project's metrics and its predictions on the terminal."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from ..evaluation.class_metrics import ClassMetrics, Metrics
from ..learner.inference.predictor import Prediction
from ..learner.project.folder import Version
from .failure import printable, warn
from .terminal import Terminal

MOST_LISTED = 30
MOST_RIVALS = 3
UNSURE = "unsure"


class ProjectDisplay(Terminal):
    def notice(self, text: str) -> None:
        """Standard output may be JSON or CSV."""
        warn(text)

    def changed(self, metrics: Metrics, project: Path) -> None:
        """Of many classes, the new ones and the worst."""
        self._say(*metrics.notes)
        listed = sorted(metrics.worst_first(), key=lambda pair: not pair[1].new)[:MOST_LISTED]
        self._estimate(metrics)
        self._classes(listed)
        if rest := len(metrics.classes) - len(listed):
            self._say(f"  and {rest:,} more, which 'amu project status' lists")
        worse = sorted((pair for pair in metrics.classes.items() if pair[1].change < 0), key=lambda p: p[1].change)
        for name, entry in worse[:MOST_LISTED]:
            self._say(f"{name!r} got worse: {-entry.change} fewer recognised, and {_taken_for(entry)}.")
        if len(worse) > MOST_LISTED:
            self._say(f"Another {len(worse) - MOST_LISTED:,} classes got worse.")
        if not worse and any(entry.scored and not entry.new for entry in metrics.classes.values()):
            self._say("No class got worse.")
        self._answers(metrics)
        if metrics.suspects:
            self._say(f"Images that are probably mislabelled: {metrics.suspects:,}. The report shows them.")
        self._undone(metrics)
        self._say(f"Report: {project / 'report.html'}")

    def status(self, metrics: Metrics, history: list[Version]) -> None:
        if history:
            last = history[-1]
            self._say(f"Backbone: {last.source} at {last.image_size} px, {'fine-tuned' if last.tuned else 'frozen'}.")
            if last.framing == "crop":
                self._say("It sees only the centre of each image. To change that, teach with --framing whole.")
            self._say(f"Last change: the {last.change} of {last.date}.")
        self._estimate(metrics)
        self._classes(metrics.worst_first())
        if history and history[-1].operating_point:
            self.operating_point(metrics, history[-1])
        self._undone(metrics)

    def operating_point(self, metrics: Metrics, version: Version) -> None:
        for note in metrics.notes:
            self._say(note)
        if version.operating_point and metrics.answers:
            self._say(f"Operating point: {version.operating_point.in_words()}.")
            self._say(f"In cross-validation: {metrics.answers.in_words()}")
        else:
            self._say("There is no operating point, so every image gets an answer.")

    def evaluated(self, metrics: Metrics) -> None:
        score = f"{metrics.recognised:,} of {metrics.scored:,} images are recognised: {_accuracy(metrics)}"
        self._say(f"Classes: {len(metrics.classes):,}. {score}." if metrics.scored else "No image can be scored.")
        self._classes(metrics.worst_first())
        if metrics.scored:
            self._say(f"Macro-F1: {metrics.macro_f1:.1f}%.")
        self._answers(metrics)
        self._say(*metrics.notes)

    def _answers(self, metrics: Metrics) -> None:
        if metrics.answers:
            self._say(f"At the operating point: {metrics.answers.in_words()}")

    def _estimate(self, metrics: Metrics) -> None:
        expected = f" Expected accuracy on new images: {_accuracy(metrics)}." if metrics.scored else ""
        self._say(f"Classes: {len(metrics.classes):,}.{expected}")
        if metrics.classes:
            self._say(metrics.basis())

    def _classes(self, listed: list[tuple[str, ClassMetrics]]) -> None:
        width = max((len(printable(name)) for name, _ in listed), default=0)
        for name, entry in listed:
            words = [f"{entry.recognised:>3} of {entry.scored} recognised" if entry.scored else "    not scored"]
            if entry.recall is not None:
                precision = "" if entry.precision is None else f", precision {entry.precision:.0%}"
                words.append(f"recall {entry.recall:.0%}{precision}")
            if entry.taken_for:
                words.append(_taken_for(entry))
            if entry.taught:
                words.append(f"learned from {entry.taught:,}")
            self._say(f"  {printable(name):{width}} {'new' if entry.new else '':3} {'; '.join(words)}")

    def _undone(self, metrics: Metrics) -> None:
        if metrics.undone:
            self._say(f"Undone images that are kept for 'redo', until the next change: {metrics.undone:,}.")


def _accuracy(metrics: Metrics) -> str:
    interval = " (95% interval: {:.0f} to {:.0f})".format(*metrics.interval) if metrics.interval else ""
    return f"{metrics.accuracy or 0:.1f}%{interval}"


def _taken_for(entry: ClassMetrics) -> str:
    rivals = ", ".join(f"{name!r} ({count})" for name, count in islice(entry.taken_for.items(), MOST_RIVALS))
    return f"taken for {rivals} and others" if len(entry.taken_for) > MOST_RIVALS else f"taken for {rivals}"


def print_predictions(predictions: list[Prediction], csv: bool, has_rivals: bool) -> None:
    if csv:
        from ..evaluation.pages import as_csv

        return print(as_csv([_record(prediction) for prediction in predictions]).decode(), end="")
    read = [prediction for prediction in predictions if not prediction.error]
    paths, labels = (
        max(map(len, column), default=0) for column in ([p.path for p in read], [p.label or UNSURE for p in read])
    )
    for each in read:
        others = ", ".join(f"{label} {share:.0%}" for label, share in _runners_up(each) if share >= 0.005)
        remarks = ["unlike anything taught"] if each.unfamiliar else []
        if each.unsure:
            remarks.append(f"likeliest {each.likeliest}")
        if others:
            remarks.append(f"then {others}")
        confidence = f"{each.confidence:4.0%}" if has_rivals else "(the only class)"
        print(
            printable(
                f"{each.path:{paths}}  {each.label or UNSURE:{labels}}  {confidence}  {'; '.join(remarks)}"
            ).rstrip()
        )


def _runners_up(prediction: Prediction) -> Iterable[tuple[str, float]]:
    return islice(prediction.top.items(), 1, None)


def _record(prediction: Prediction) -> dict[str, Any]:
    record = {key: getattr(prediction, key) for key in ("path", "label", "confidence", "unfamiliar")}
    for rank, (label, share) in enumerate(_runners_up(prediction), 2):
        record |= {f"label_{rank}": label, f"confidence_{rank}": share}
    return record | {
        "error": prediction.error,
        "unsure": prediction.unsure,
        "likeliest": next(iter(prediction.top), None),
    }
