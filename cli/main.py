"""The commands. Each imports what it needs when it is called, so that help is quick."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from ..learner.grid import Grid, flatten, parse_grid, read_config
from ..learner.settings import Settings, explain
from ..memory import AccessDenied, InputError
from ..memory.allocator import collect_seldom
from ..memory.errors import name_some
from .categories import categories
from .memory import memory
from .project import predict, project, teach

# A working memory this small makes even digits get forgotten.
DEMO = {"tasks": 5, "exemplars": 4, "epochs": 6, "batch_size": 32, "augment": "crop"}
RESUMABLE = ("run ", "sweep ", "demo ", "teach ", "memory ingest ", "memory forget ", "project forget ")

app = App(
    name="amu",
    help="An image recogniser that keeps learning new classes, and repairs what it forgets from a long-term memory.",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for command in teach, predict, project, memory, categories:
    app.command(command)


@app.command
def demo(*, out: Path = Path("runs/demo"), fresh: bool = False, in_process: bool = False) -> None:
    """Learn scikit-learn's digits two at a time, and see classes forgotten, caught and swapped.

    Parameters
    ----------
    out
        Folder for the checkpoints, results.json and report.html.
    fresh
        Replace the run that is in the folder.
    in_process
        Run in this process, without Ray.
    """
    _run("digits", out, Settings.checked(DEMO | {"in_process": in_process}), fresh)


@app.command
def run(
    data: str,
    /,
    *,
    out: Path,
    config: Path | None = None,
    fresh: bool = False,
    settings: Annotated[Settings | None, Parameter(name="*", group="Settings")] = None,
) -> None:
    """Learn DATA's classes task by task. The same command again resumes.

    Parameters
    ----------
    data
        A store, or a source as for `amu memory ingest`: class folders, a CSV list, or a dataset's name.
    out
        Folder for the checkpoints, results.json and report.html.
    config
        A TOML file of settings. Flags override it.
    fresh
        Replace the run that is in the folder.
    """
    chosen, grid = _chosen(config, settings)
    if grid:
        raise InputError(f"{config} has a grid: give it to 'amu sweep', or fix {name_some(grid)} with flags")
    _run(data, out, chosen, fresh)


@app.command
def sweep(
    data: str,
    /,
    *,
    out: Path,
    grid: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    config: Path | None = None,
    fresh: bool = False,
    per_gpu: int = 1,
    settings: Annotated[Settings | None, Parameter(name="*", group="Settings")] = None,
) -> None:
    """Run every combination of some settings, and compare them. The same command again resumes, or adds points.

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
            data, out, from_file | parse_grid(grid), chosen, fresh=fresh, per_gpu=per_gpu, observer=display
        )
        display.compared(comparison, out)
    if display.failures:
        _exit(f"{display.failures} of the points failed. The same command again retries them.", 1)


@app.command
def report(folder: Path, /) -> None:
    """Write report.html for a run or a sweep, finished or not, or for a comparison of category learners.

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


def _run(data: str, out: Path, settings: Settings, fresh: bool) -> None:
    from ..cluster import run
    from .display import Display

    with Display() as display:
        display.finished(run(data, out, settings, fresh=fresh, observer=display), out)


def main() -> None:
    collect_seldom()
    # A scheduler's request to stop, or a closed terminal, gets the same clean-up as Ctrl-C.
    for stop in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    again = "without --fresh" if "--fresh" in sys.argv else "again"
    advice = f" The same command {again} resumes." * " ".join([*sys.argv[1:], ""]).startswith(RESUMABLE)
    try:
        try:
            app(sys.argv[1:], exit_on_error=False, print_error=False)
        finally:
            sys.stdout.flush()  # at the exit, its errors could not be caught
    except CycloptsError as error:
        _exit(explain(error.__cause__) if isinstance(error.__cause__, ValidationError) else str(error), 2)
    except InputError as error:
        _exit(str(error), 2)
    except AccessDenied as error:
        _exit(str(error), 1)
    except (PermissionError, NotADirectoryError, FileNotFoundError, FileExistsError) as error:
        _exit(f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)
    except BrokenPipeError:  # as into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        _exit(f"{error}.{advice}", 1)
    except KeyboardInterrupt:
        _exit(f"stopped.{advice}", 130)


def _exit(message: str, status: int) -> NoReturn:
    print("amu:", *message.splitlines(), file=sys.stderr)
    sys.exit(status)
