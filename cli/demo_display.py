"""The demo's two runs, side by side on the terminal."""

from pathlib import Path

from ..evaluation import Results
from ..learner.runs.plan import Plan
from .terminal import Terminal

ROW = "{:<14}  {:>18}  {:>15}"


class DemoDisplay(Terminal):
    _last_notice = ""

    def notice(self, text: str) -> None:
        """Both runs say where they compute."""
        if text != self._last_notice:
            self._say(text)
        self._last_notice = text

    def introduce(self, exemplars: int) -> None:
        self._say(
            f"Learning handwritten digits two at a time, with room for only {exemplars} images of each earlier digit.",
            "With the long-term memory, those are exchanged for fresh ones as it trains. Without it, they stay.",
        )

    def starting(self, plan: Plan, learned: int, notes: list[str]) -> None:
        which = "Without the memory" if plan.settings.update == "none" else "With the memory"
        self.begin(which, plan.train_images_from(learned))

    def compared(self, with_memory: Results, without: Results, reports: list[Path]) -> None:
        self._console.print("\n" + ROW.format("Just learned", "Without the memory", "With the memory"), style="bold")
        for other, own in zip(without.tasks, with_memory.tasks, strict=True):
            accuracies = (f"{task.accuracy['cnn']:.1f}%" for task in (other, own))
            self._say(ROW.format(" and ".join(own.new_classes), *accuracies))
        forgotten = without.tasks[-1].test_recall
        worst = min(forgotten, key=forgotten.__getitem__)
        self._say(
            "\nThose are accuracies on test images of all the digits learned so far.",
            f"Without the memory, it ends up recognising {forgotten[worst]:.0%} of the {worst}s. "
            f"With it, {with_memory.tasks[-1].test_recall[worst]:.0%}.",
            f"Reports: {' and '.join(map(str, reports))}",
        )
