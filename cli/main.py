"""The commands. Each imports what it needs when it is called, so that help is quick."""

import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from ..learner.settings import Settings, explain
from ..memory import AccessDenied, InputError
from .memory import memory

# A working memory this small makes even digits get forgotten.
DEMO = {"tasks": 5, "exemplars": 4, "epochs": 6, "batch_size": 32, "augment": "crop"}

app = App(
    name="amu",
    help="An image recogniser that keeps learning new classes, and repairs what it forgets from a long-term memory.",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
app.command(memory)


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
    chosen = Settings.from_toml(config) if config else Settings.checked({})
    _run(data, out, chosen.overridden_by(settings) if settings else chosen, fresh)


@app.command
def report(folder: Path, /) -> None:
    """Write report.html from a run's results.json, finished or not.

    Parameters
    ----------
    folder
        The run's folder.
    """
    from ..learner.folder import RunFolder

    run_folder = RunFolder(folder)
    if not (results := run_folder.read_results()):
        raise InputError(f"{folder} has no results.json: give the --out folder of a run that has finished a task")
    run_folder.write_report(results)
    print(run_folder.report)


def _run(data: str, out: Path, settings: Settings, fresh: bool) -> None:
    from ..cluster import run
    from .display import Display

    with Display() as display:
        display.finished(run(data, out, settings, fresh=fresh, observer=display), out)


def main() -> None:
    # A scheduler's request to stop, or a closed terminal, gets the same clean-up as Ctrl-C.
    for stop in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(sys.argv[1:], exit_on_error=False, print_error=False)
    except CycloptsError as error:
        _exit(explain(error.__cause__) if isinstance(error.__cause__, ValidationError) else str(error), 2)
    except InputError as error:
        _exit(str(error), 2)
    except AccessDenied as error:
        _exit(str(error), 1)
    except (PermissionError, NotADirectoryError, FileNotFoundError, FileExistsError) as error:
        _exit(f"{error.filename}: {error.strerror}", 2)
    except OSError as error:
        _exit(f"{error}. The same command again resumes.", 1)
    except KeyboardInterrupt:
        _exit("stopped. The same command again resumes.", 130)


def _exit(message: str, status: int) -> NoReturn:
    print("amu:", *message.splitlines(), file=sys.stderr)
    sys.exit(status)
