"""The entry point. A command's module loads only when it is called, so that help is quick."""

import errno
import os
import signal
import sys
import warnings

from cyclopts import App, CycloptsError

from ..memory import AccessDenied, InputError
from ..memory.allocator import collect_seldom
from .failure import fail

COMMANDS = {
    "demo:demo": "Learn scikit-learn's digits two at a time, with the long-term memory and without it.",
    "runs:run": "Learn DATA's classes task by task. The same command again resumes.",
    "runs:sweep": "Compare every combination of some settings. The same command again resumes, or adds points.",
    "runs:report": "Write report.html for a run or a sweep, finished or not, or for a comparison of category learners.",
    "teaching:teach": "Teach a project new classes, or more images of known ones. It needs no earlier folder.",
    "predicting:predict": "Say what images show. The exit status is 2 if one could not be read.",
    "serve:serve": "Answer predictions over HTTP, and review a project's labels in a browser.",
    "project:project": "Inspect, correct, explain, pack and export a project.",
    "memory:memory": "Work with a long-term memory store.",
    "categories:categories": "Learn categories that occur together, such as red and car, from a few views at a time.",
}
RESUMABLE = ("run ", "sweep ", "demo ", "teach ", "memory ingest ", "memory forget ", "project forget ")
# A repeat can succeed after these. None stands for our own errors, such as that of a full disk.
PASSING_ERRORS = (
    None,
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EIO,
    errno.ENOMEM,
    errno.EAGAIN,
    errno.ETIMEDOUT,
    errno.ESTALE,
)

app = App(
    name="amu",
    help="An image recogniser that keeps learning new classes, and repairs what it forgets from a long-term memory.",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for command, summary in COMMANDS.items():
    app.command(f"{__package__}.{command}", name=command.partition(":")[2], help=summary)


def main() -> None:
    collect_seldom()
    warnings.filterwarnings("ignore", module="PIL")  # of large photos and odd EXIF, which are read all the same
    # A scheduler's request to stop, or a closed terminal, gets the same clean-up as Ctrl-C.
    for stop in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    again = "without --fresh" if "--fresh" in sys.argv else "again"
    resumable = " ".join([*sys.argv[1:], ""]).startswith(RESUMABLE)
    advice = f" The same command {again} resumes." if resumable else ""
    try:
        try:
            app(sys.argv[1:], exit_on_error=False, print_error=False)
        finally:
            sys.stdout.flush()  # at the exit, its errors could not be caught
    except CycloptsError as error:
        from pydantic import ValidationError

        from ..learner.settings import explain

        fail(explain(error.__cause__) if isinstance(error.__cause__, ValidationError) else str(error), 2)
    except InputError as error:
        fail(str(error), 2)
    except AccessDenied as error:
        fail(str(error), 1)
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileNotFoundError, FileExistsError) as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)
    except BrokenPipeError:  # as into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        fail(f"{str(error).rstrip('.')}.{advice if error.errno in PASSING_ERRORS else ''}".replace("?.", "?"), 1)
    except MemoryError:
        fail("there is not enough memory: close other programs, or use fewer or smaller images", 1)
    except KeyboardInterrupt:
        fail(f"stopped.{advice}", 130)
