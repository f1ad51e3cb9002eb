"""`amu run`, `amu sweep` and `amu report`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ..learner.settings import Settings
from ..learner.sweeps.grid import Grid, flatten, parse_grid, read_config
from ..memory import InputError
from ..memory.errors import name_some
from .failure import fail
from .options import Exclude


def run(
    data: str,
    /,
    *,
    out: Path,
    config: Path | None = None,
    fresh: bool = False,
    exclude: Exclude = (),
    start_from: Annotated[Path | None, Parameter(name="--from")] = None,
    settings: Annotated[Settings | None, Parameter(name="*", group="Settings")] = None,
) -> None:
    """
    Parameters
    ----------
    data
        A store, or a source as for `amu memory ingest`: class folders, a zip, a CSV list, or a dataset's name.
    out
        Folder for the checkpoints, results.json and report.html.
    config
        A TOML file of settings. Flags override it.
    fresh
        Replace the run that is in the folder.
    start_from
        An earlier run's folder. Go on from it, with its settings and the classes that it has not learned.
    """
    chosen, grid = _chosen(config, settings)
    if grid:
        raise InputError(f"{config} has a grid: give it to 'amu sweep', or fix {name_some(grid)} with flags")
    from ..cluster import run
    from .display import Display

    with Display() as display:
        results = run(data, out, chosen, fresh=fresh, exclude=exclude, start_from=start_from, observer=display)
        display.finished(results, out)


def sweep(
    data: str,
    /,
    *,
    out: Path,
    grid: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    config: Path | None = None,
    fresh: bool = False,
    exclude: Exclude = (),
    per_gpu: int = 1,
    settings: Annotated[Settings | None, Parameter(name="*", group="Settings")] = None,
) -> None:
    """
    Parameters
    ----------
    data
        A store or a source, as for `amu run`.
    out
        Folder for the runs, the tables, the figures and report.html.
    grid
        A setting and its values, such as threshold=0.5,0.7 or params.temperature=1,2. Repeat it for more.
    config
        A TOML file of settings, with a [grid] table if you wish. Flags override it.
    fresh
        Replace the sweep that is in the folder.
    per_gpu
        How many learners share a GPU.
    """
    from ..cluster import sweep
    from .sweep_display import SweepDisplay

    chosen, from_file = _chosen(config, settings)
    with SweepDisplay() as display:
        comparison = sweep(
            data,
            out,
            from_file | parse_grid(grid),
            chosen,
            fresh=fresh,
            exclude=exclude,
            per_gpu=per_gpu,
            observer=display,
        )
        display.compared(comparison, out)
    if display.failures:
        fail(f"{display.failures} of the points failed. The same command again retries them.", 1)


def report(folder: Path, /) -> None:
    """
    Parameters
    ----------
    folder
        Its --out folder.
    """
    from ..learner.reporting import write_report

    print(write_report(folder))


def _chosen(config: Path | None, flags: Settings | None) -> tuple[Settings, Grid]:
    """A flag takes the place of the file's setting, and of its values in the file's grid."""
    settings, grid = read_config(config) if config else (Settings.checked({}), {})
    if not flags:
        return settings, grid
    given = flatten(flags.model_dump(exclude_unset=True))
    return settings.overridden_by(flags), {key: values for key, values in grid.items() if key not in given}
