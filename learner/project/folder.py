"""A project's folder. Replacing model.safetensors commits a change: it names all else that counts."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from ...evaluation.class_metrics import Metrics
from ...evaluation.metrics import Floats
from ...memory import InputError
from ...memory.decoding import Framing, Preparation, Tones
from ...memory.files import (
    damaged,
    lock,
    named_like,
    remove_own,
    write_atomically,
)
from ...memory.near_copies import Positions
from ..inference.backbone_file import REMEDY
from ..inference.saved_model import (
    BACKBONE_SUFFIXES,
    BACKBONES,
    HASH,
    MODEL_FILE,
    ModelFile,
    SavedModel,
    backbone_file,
    content_hash,
    read_model_file,
    write_model_file,
)
from ..runs.folder import RunFolder
from .dataset import DatasetVersion
from .features import FILE_NAME
from .fitting import OutOfFold
from .groups import find_groups
from .operating_point import OperatingPoint

LOCK = ".project.lock"
DATASETS = "rosters"


class Version(BaseModel):
    """The project after one change. `dataset` and `backbone` are hashes, which name their files.

    `original` is the backbone's hash before any fine-tuning. `int8` is off where release 0.1 computed features.
    `own_width` is how many of the features are the backbone's own, if those of unusual patches follow them.
    """

    change: Literal["teach", "rename", "review", "threshold"]
    date: str
    dataset: str
    backbone: str
    original: str
    source: str
    image_size: int
    framing: Framing
    tones: Tones
    int8: bool = False
    own_width: int | None = None
    operating_point: OperatingPoint | None = None

    @property
    def preparation(self) -> Preparation:
        return Preparation(self.image_size, self.framing, self.tones)

    @property
    def features(self) -> str:
        """The name of the folder that has its images' features."""
        return self.backbone if self.framing == "crop" else f"{self.backbone}-{self.framing}"

    def groups(self, features: Floats, dataset: DatasetVersion) -> Positions:
        """The repeated shots among its images. Those show the same whole, but not always the same unusual patches."""
        return find_groups(features[:, : self.own_width], dataset.labels, dataset.given_groups, dataset.held_out)

    @property
    def tuned(self) -> bool:
        return self.backbone != self.original


class Manifest(BaseModel):
    """The last of `versions` is the current one.

    `shortened`: earlier ones have been dropped. `purging`: forgotten images may still be on disk.
    """

    versions: list[Version] = []
    undone: list[Version] = []
    metrics: Metrics = Metrics()
    shortened: bool = False
    purging: bool = False


@dataclass(frozen=True)
class Project:
    """All that model.safetensors holds. Without classes, there is no `model`."""

    manifest: Manifest
    model: SavedModel | None = None
    out_of_fold: OutOfFold | None = None

    @classmethod
    def from_file(cls, folder: Path, file: ModelFile) -> Self:
        if "manifest" not in file.metadata:
            raise not_a_project(folder)
        try:
            manifest = Manifest.model_validate_json(file.metadata["manifest"])
            manifest.metrics.with_mistakes_counted()
            out_of_fold = OutOfFold(*(file.arrays[name] for name in OutOfFold._fields)) if file.model else None
        except (KeyError, ValueError) as error:
            raise damaged(folder / MODEL_FILE, REMEDY) from error
        return cls(manifest, file.model, out_of_fold)


def not_a_project(folder: Path) -> InputError:
    return InputError(
        f"{folder} holds a run's model, which can only predict, be evaluated and be exported. To build a project on "
        f"it: amu teach NEW_FOLDER PHOTOS --backbone {folder}"
    )


class ProjectFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model, self.report = path / MODEL_FILE, path / "report.html"
        self.store, self.features = path / "store", path / "features"

    @contextmanager
    def locked(self, tell: Callable[[str], None], create: bool = False) -> Iterator[Project]:
        """Changes take turns. Readers need no lock."""
        if RunFolder(self.path).manifest.exists():
            raise not_a_project(self.path)
        if not (self.model.exists() or (create and (self.path / LOCK).exists())):
            if not create:
                raise InputError(f"{self.path} is not a project: make one with 'amu teach'")
            if self.path.is_file() or any(file.name != LOCK for file in self.path.glob("[!.]*")):
                raise InputError(f"{self.path} is neither a project nor empty: name a new folder for the project")
            self.path.mkdir(parents=True, exist_ok=True)
        try:
            turn = lock(self.path / LOCK, if_taken="taken")
        except InputError:
            tell(f"Waiting for another change to {self.path} to finish.")
            turn = lock(self.path / LOCK)
        with turn:
            if not self.model.exists():
                if (self.path / DATASETS).exists():
                    raise InputError(f"{self.model} is missing: {REMEDY}")
                self.commit(Project(Manifest()))
            yield self.read()

    def read(self) -> Project:
        return Project.from_file(self.path, read_model_file(self.path))

    def commit(self, project: Project) -> None:
        """And then delete those of our files that it no longer names."""
        arrays = project.out_of_fold._asdict() if project.out_of_fold else {}
        write_model_file(self.path, ModelFile(project.model, arrays, {"manifest": project.manifest.model_dump_json()}))
        versions = project.manifest.versions + project.manifest.undone
        named = {name for version in versions for name in (version.dataset, version.backbone)}
        for kind, suffixes in (DATASETS, r"\.msgpack"), (BACKBONES, BACKBONE_SUFFIXES):
            files = named_like(self.path / kind, HASH + suffixes)
            remove_own(file for file in files if file.name.partition(".")[0] not in named)
        for folder in self.feature_folders():
            if folder.name not in {version.features for version in versions}:
                remove_own(named_like(folder, FILE_NAME), [folder])

    def feature_folders(self) -> list[Path]:
        return [path for path in self.features.glob("*/") if re.fullmatch(f"{HASH}(-whole)?", path.name)]

    def backbone(self, version: Version) -> Path:
        return backbone_file(self.path, version.backbone)

    def add_dataset(self, dataset: DatasetVersion) -> str:
        """Writes it, and returns its name."""
        content = dataset.to_bytes()
        file = self._dataset_file(name := content_hash(content))
        file.parent.mkdir(exist_ok=True)
        write_atomically(file, content)
        return name

    def dataset(self, versions: list[Version]) -> DatasetVersion:
        """That of the last one."""
        if not versions:
            return DatasetVersion()
        file = self._dataset_file(versions[-1].dataset)
        if not file.is_file() or content_hash(content := file.read_bytes()) != file.stem:
            raise damaged(file, REMEDY)
        return DatasetVersion.from_bytes(content, versions[-1].tuned)

    def _dataset_file(self, name: str) -> Path:
        return self.path / DATASETS / f"{Path(name).name}.msgpack"
