"""What the folders of runs and of sweeps have in common. Only the driver writes to one, under a lock."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from ..memory import InputError
from ..memory.errors import name_some
from ..memory.files import damaged, lock, read_json, remove_own, write_json
from ..memory.store import remove_store, store_files

LOCK = ".run.lock"


class Origin(BaseModel):
    """What a folder's numbers came from. `data` has a fingerprint of each class, and `code` of each user's file."""

    format: int = 1
    data: dict[str, str]
    own_store: bool
    code: dict[str, str] = {}
    revision: int = 1  # see settings.REVISION
    notes: list[str]


Stored = TypeVar("Stored", bound=BaseModel)
Described = TypeVar("Described", bound=Origin)


class OutFolder(Generic[Described]):
    kind: str
    model: type[Described]

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / f"{self.kind}.json"
        self.report = path / "report.html"
        self.store = path / "run-store"
        self.incoming_store = path / ".incoming-store"

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.path, self.kind)

    def require_own_files(self) -> None:
        """Without a manifest, files with our names are someone else's."""
        ours = [] if self.read_manifest() else [*self._outputs(), *store_files(self.store)]
        if taken := [str(path.relative_to(self.path)) for path in ours if path.exists()]:
            raise InputError(f"{self.path} has {name_some(taken)} but is not an AMU {self.kind}: give another --out")

    def start(self, manifest: Described, keep_store: bool) -> None:
        """Make this a new folder. Results go first, so that none outlives the run that made it."""
        self._clear()
        if not keep_store:
            remove_store(self.store)
        self.write_manifest(manifest)

    def read_manifest(self) -> Described | None:
        return read_model(self.manifest, self.model, "restore it, or give another --out")

    def write_manifest(self, manifest: Described) -> None:
        write_json(self.manifest, manifest.model_dump(mode="json"))

    def require_same(self, difference: str) -> None:
        if difference:
            raise InputError(
                f"{self.path} holds another {self.kind} ({difference}): give another --out, or --fresh to replace it"
            )

    def _clear(self) -> None:
        """Remove what the last job wrote, and nothing else."""
        remove_own(self._outputs())

    def _outputs(self) -> list[Path]:
        """The files that a job writes, but for its manifest and its store."""
        raise NotImplementedError


@contextmanager
def locked(path: Path, kind: str) -> Iterator[None]:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file: give --out a folder")
    path.mkdir(parents=True, exist_ok=True)
    with lock(path / LOCK, if_taken=f"another {kind} is using {path}: wait for it, or give another --out"):
        yield


def read_model(path: Path, model: type[Stored], remedy: str) -> Stored | None:
    if not path.exists():
        return None
    try:
        return model.model_validate(read_json(path, model.model_fields["format"].default, remedy))
    except ValidationError as error:
        raise damaged(path, remedy) from error
