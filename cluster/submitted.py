"""What differs under `ray job submit`, which runs a job in a temporary copy of the working directory."""

import os
from collections.abc import Callable
from pathlib import Path

from ..learner.settings import Settings
from ..memory import InputError, Store
from ..memory.sources import NAMED


def resolve_paths(
    data: Path | str, out: Path | str, settings: Settings, tell: Callable[[str], None]
) -> tuple[Path | str, Path, Settings]:
    """Such a job runs on its cluster, and its relative paths start from the home folder, unless they were uploaded."""
    out = Path(out).expanduser()
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and not (settings.address or settings.in_process):
        settings = settings.model_copy(update={"address": "auto"})
    if not _is_temporary(Path.cwd()):
        return data, out, settings
    data = data if data in NAMED else located(data)
    if Store.exists(data) and _is_temporary(Path(data)):
        raise InputError(f"the store {data} was uploaded, so its ledger would be lost: keep it on the head")
    if _is_temporary(out):
        out = Path.home() / os.path.relpath(out)
        tell(f"The job's working directory is temporary, so the results go to {out}.")
    return data, out, settings


def located(given: Path | str) -> Path:
    path = Path(given).expanduser()
    return Path.home() / path if _is_temporary(Path.cwd()) and not path.exists() else path


def _is_temporary(path: Path) -> bool:
    return "/runtime_resources/working_dir_files/" in str(path.resolve())
