"""A run's folder."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field
from safetensors import SafetensorError, safe_open

from ...evaluation import Results, TaskRecord
from ...evaluation.events import task_events
from ...memory.errors import CannotResume, InputError
from ...memory.files import named_like, remove_own, require_format, write_atomically, write_json
from ...memory.records import Ids
from ..inference.saved_model import BACKBONES, MODEL_FILE, SavedModel, read_model_file
from ..out_folder import LOCK, Origin, OutFolder, read_model
from ..settings import UNRECORDED, Settings

CHECKPOINT_FORMAT = 1
MODEL_LOCK = ".model.lock"
NETWORK, MOMENTS = "network.", "moments."  # how the names of a checkpoint's arrays begin
Array = TypeVar("Array")


class Manifest(Origin):
    """run.json: what makes this run itself."""

    run: str
    scoring_key: str
    settings: dict[str, Any]
    tasks: list[list[str]]
    point: str = ""  # in a sweep, which of its points this is
    files: dict[str, str] = Field(default_factory=dict)  # where the user's own files were
    parent: str = ""  # the run that it goes on from
    inherited: int = 0  # how many of its tasks that run learned

    def recorded_settings(self) -> Settings:
        return Settings.checked(UNRECORDED | self.settings, "in run.json, ")


class RunFolder(OutFolder[Manifest]):
    kind, model = "run", Manifest

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.results = path / "results.json"
        self.error = path / "error.txt"
        self.checkpoints = path / "checkpoints"
        self.model_folder = path / "model"
        self.for_paper = path / "report-files"
        self.events = path / "tensorboard"

    def accounts(self) -> list[tuple[str, str, str]]:
        """What `Memory.remove_run` needs for this folder's run. A copy under another name doesn't own the account."""
        with suppress(InputError):
            if manifest := self.read_manifest():
                return [(manifest.run, manifest.scoring_key, self.path.resolve().name)]
        return []

    def read_results(self) -> Results | None:
        return read_model(self.results, Results, "if it is this run's, delete it and run again to rebuild it")

    def write_results(self, results: Results) -> None:
        write_json(self.results, results.model_dump(mode="json"))

    def write_report(self, results: Results) -> None:
        from ...evaluation.report import render_report  # matplotlib is slow to load

        write_atomically(self.report, render_report(results).encode())

    def write_for_paper(self, results: Results) -> None:
        from ...evaluation.report import render_for_paper

        self.for_paper.mkdir(exist_ok=True)
        for name, content in render_for_paper(results).items():
            write_atomically(self.for_paper / name, content)

    def write_events(self, results: Results) -> None:
        """A file for each task that has none yet. TensorBoard reads them in the order of their names."""
        self.events.mkdir(exist_ok=True)
        for task in range(len(results.tasks)):
            if not (file := self.events / f"amu-task-{task + 1:06}.tfevents").exists():
                write_atomically(file, task_events(results, task))

    def refresh_report(self) -> None:
        """The report takes its results' time, which shows if they have changed since they were read."""
        written = self.results.stat().st_mtime_ns
        if not (self.report.exists() and self.report.stat().st_mtime_ns == written) and (found := self.read_results()):
            self.write_report(found)
            os.utime(self.report, ns=(written, written))

    def write_error(self, message: str, trace: str) -> None:
        self.error.write_text(f"{' '.join(message.splitlines())}\n\n{trace}", errors="backslashreplace")

    def read_error(self) -> str | None:
        return self.error.read_text().partition("\n")[0] if self.error.exists() else None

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
            raise CannotResume(f"{path} is missing or damaged: restore it, or give it up") from error

    @contextmanager
    def checkpoint_arrays(self, task: int) -> Iterator[Any]:
        """A safetensors reader, which gives NumPy's arrays by name."""
        self.read_checkpoint(task)  # explains damage
        with safe_open(self.checkpoint(task), "numpy") as arrays:
            yield arrays

    def saved_model(self) -> SavedModel | None:
        """What model/ has, if a run wrote it."""
        with suppress(InputError, OSError):
            model = read_model_file(self.model_folder).model
            return model if model and model.description.checkpoint is not None else None
        return None

    def remove(self) -> None:
        """Remove the run. The folder stays if a user has put files of their own in it."""
        self._clear()
        remove_own([self.error, self.manifest, self.path / LOCK], [self.checkpoints, self.path])

    def _clear(self) -> None:
        super()._clear()
        remove_own([self.model_folder / MODEL_LOCK], [self.model_folder / BACKBONES, self.model_folder])
        remove_own([], [self.for_paper, self.events])

    def _outputs(self) -> list[Path]:
        outputs = [self.results, self.report, *named_like(self.checkpoints, r"task-\d{3,}\.safetensors")]
        outputs += named_like(self.for_paper, r"(accuracy\.tex|(accuracy|accuracy-matrix|recall-map)\.pdf)")
        outputs += named_like(self.events, r"amu-task-\d+\.tfevents")
        if model := self.saved_model():
            outputs += [*model.backbone_files(), self.model_folder / MODEL_FILE]
        return outputs


def checkpoint_metadata(record: TaskRecord) -> dict[str, str]:
    return {"format": str(CHECKPOINT_FORMAT), "record": record.model_dump_json()}


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays whose names begin with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def learned_ids(arrays: Any) -> Ids:
    """The images that a checkpoint's run has trained on. Of release 0.1's, only the exemplars are known."""
    return arrays.get_tensor("learned_ids" if "learned_ids" in arrays.keys() else "exemplar_ids")  # noqa: SIM118
