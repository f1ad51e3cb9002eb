"""The report of whatever an --out folder holds."""

from contextlib import suppress
from pathlib import Path

from ..memory import InputError
from .categories.comparison_folder import ComparisonFolder
from .runs.folder import RunFolder
from .sweeps.folder import SweepFolder


def write_report(path: Path) -> Path:
    sweep, comparison, run = SweepFolder(path), ComparisonFolder(path), RunFolder(path)
    if manifest := sweep.read_manifest():
        sweep.write_report(manifest)
        return sweep.report
    with suppress(InputError):  # a run's results.json is not a comparison's
        if compared := comparison.read_results():
            comparison.write_report(compared)
            return comparison.report
    if not (results := run.read_results()):
        raise InputError(f"{path} has no results.json: give the --out folder of a run that has finished a task")
    run.write_report(results)
    run.write_for_paper(results)
    return run.report
