"""The folder of a comparison of category learners."""

from contextlib import AbstractContextManager
from pathlib import Path

from ...evaluation.categories import CategoryResults
from ...memory import InputError
from ...memory.files import write_atomically, write_json
from ..out_folder import locked, read_model


class ComparisonFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.results, self.report = path, path / "results.json", path / "report.html"

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.path, "job")

    def require_own_files(self) -> None:
        if not self.read_results() and self.report.exists():
            raise InputError(f"{self.path} has a report.html that is not a comparison's: give another --out")

    def read_results(self) -> CategoryResults | None:
        return read_model(self.results, CategoryResults, "give another --out")

    def write_results(self, results: CategoryResults) -> None:
        write_json(self.results, results.model_dump(mode="json"))

    def write_report(self, results: CategoryResults) -> None:
        from ...evaluation.category_report import render_categories  # matplotlib is slow to load

        write_atomically(self.report, render_categories(results).encode())
