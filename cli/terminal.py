"""A progress bar on a terminal, under lines that also read well in a log."""

import sys
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ..learner.progress import Observer
from ..memory import IngestReport
from .failure import printable


class Terminal(Observer):
    def __init__(self) -> None:
        # Class and file names are text, never markup.
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        # Output to a file leaves the screen free for the bar. A pipe's may end up on it.
        screen = Console(stderr=True) if sys.stdout.seekable() and not sys.stdout.isatty() else self._console
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=screen,
            redirect_stdout=screen is self._console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=120,
            disable=not screen.file.isatty(),
        )
        self._bar = self._progress.add_task("Starting", total=None)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def notice(self, text: str) -> None:
        self._say(text)

    def ingesting(self, images: int) -> None:
        self.begin(f"Reading {images:,} files", images)

    def begin(self, description: str, total: int) -> None:
        self._progress.reset(self._bar, total=total, description=description)

    def ingested(self, report: IngestReport, store: Path) -> None:
        self._say(*report.notes, f"Added {report.added:,} images to {store}; {report.already_stored:,} were there.")

    def advance(self, images: int) -> None:
        self._progress.advance(self._bar, images)

    def _say(self, *lines: str) -> None:
        self._console.print(*map(printable, lines), sep="\n")
