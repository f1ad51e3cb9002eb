"""A run's folder. Only the driver writes to it, under a lock."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from ..evaluation import Results, TaskRecord
from ..memory import InputError
from ..memory.errors import name_some
from ..memory.files import damaged, lock, read_json, require_format, write_atomically, write_json

CHECKPOINT_FORMAT = 1
Stored = TypeVar("Stored", bound=BaseModel)


class Manifest(BaseModel):
    """run.json: what makes this run itself. `data` has a fingerprint of each class."""

    format: int = 1
    run: str
    scoring_key: str
    settings: dict[str, Any]
    tasks: list[list[str]]
    data: dict[str, str]
    own_store: bool
    notes: list[str]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "run.json"
        self.results = path / "results.json"
        self.report = path / "report.html"
        self.checkpoints = path / "checkpoints"
        self.store = path / "run-store"
        self.incoming_store = path / ".incoming-store"

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file: give --out a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        taken = f"another run is using {self.path}: wait for it, or give another --out"
        with lock(self.path / ".run.lock", if_taken=taken):
            yield

    def require_own_files(self) -> None:
        """Without run.json, files with our names are someone else's."""
        if not self.read_manifest() and (taken := [path.name for path in self._outputs() if path.exists()]):
            raise InputError(f"{self.path} has {name_some(taken)} but is not an AMU run: give another --out")

    def start(self, manifest: Manifest, keep_store: bool) -> None:
        """Make this the folder of a new run. Results go first, so that none outlives the run that made it."""
        for path in self._outputs():
            if keep_store and path == self.store:
                continue
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        write_json(self.manifest, manifest.model_dump(mode="json"))

    def read_manifest(self) -> Manifest | None:
        return _read(self.manifest, Manifest, "restore it, or give another --out")

    def read_results(self) -> Results | None:
        return _read(self.results, Results, "if it is this run's, delete it and run again to rebuild it")

    def write_results(self, results: Results) -> None:
        write_json(self.results, results.model_dump(mode="json"))

    def write_report(self, results: Results) -> None:
        from ..evaluation.report import render_report  # matplotlib is slow to load

        write_atomically(self.report, render_report(results).encode())

    def checkpoint(self, task: int) -> Path:
        return self.checkpoints / f"task-{task + 1:03}.safetensors"

    def last_checkpointed(self, tasks: int) -> int:
        """The last task with a checkpoint, or -1."""
        return max((task for task in range(tasks) if self.checkpoint(task).exists()), default=-1)

    def write_checkpoint(self, task: int, content: bytes) -> None:
        self.checkpoints.mkdir(exist_ok=True)
        write_atomically(self.checkpoint(task), content)

    def read_checkpoint(self, task: int) -> tuple[bytes, TaskRecord]:
        path = self.checkpoint(task)
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
            require_format(path, int(metadata["format"]), CHECKPOINT_FORMAT)
            return path.read_bytes(), TaskRecord.model_validate_json(metadata["record"])
        except (SafetensorError, FileNotFoundError, KeyError, ValueError) as error:
            raise InputError(f"{path} is missing or damaged: restore it, or start over with --fresh") from error

    def _outputs(self) -> list[Path]:
        return [self.results, self.report, self.checkpoints, self.store]


def checkpoint_metadata(record: TaskRecord) -> dict[str, str]:
    return {"format": str(CHECKPOINT_FORMAT), "record": record.model_dump_json()}


def _read(path: Path, model: type[Stored], remedy: str) -> Stored | None:
    if not path.exists():
        return None
    try:
        return model.model_validate(read_json(path, model.model_fields["format"].default, remedy))
    except ValidationError as error:
        raise damaged(path, remedy) from error
