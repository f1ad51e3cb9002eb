"""A project's folder. Replacing model.safetensors commits a change: it names all else that counts."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError

from ...evaluation.class_metrics import Standing
from ...memory import InputError
from ...memory.decoding import UNRECORDED_TONES, Framing, Preparation, Tones
from ...memory.files import (
    damaged,
    lock,
    named_like,
    remove_own,
    require_format,
    safetensors_metadata,
    write_atomically,
)
from .dataset import Roster
from .features import FILE_NAME
from .fitting import Classifier, Verdicts

FORMAT = 2
LOCK = ".project.lock"
REMEDY = "restore the project from a copy"
HASH = "[0-9a-f]{16}"
Kind = Literal["rosters", "backbones"]
SUFFIXES = {"rosters": ".msgpack", "backbones": ".safetensors"}


class Version(BaseModel):
    """The project after one change. `roster` and `backbone` are hashes, which name their files.

    `original` is the backbone's hash before any fine-tuning. The defaults are how format 1 prepared images.
    """

    change: Literal["teach", "rename"]
    date: str
    roster: str
    backbone: str
    original: str
    source: str
    image_size: int
    framing: Framing = "crop"
    tones: Tones = UNRECORDED_TONES

    @property
    def preparation(self) -> Preparation:
        return Preparation(self.image_size, self.framing, self.tones)

    @property
    def features(self) -> str:
        """The name of the folder that has its images' features."""
        return self.backbone if self.framing == "crop" else f"{self.backbone}-{self.framing}"

    @property
    def tuned(self) -> bool:
        return self.backbone != self.original


class Manifest(BaseModel):
    """The last of `versions` is the current one.

    `shortened`: earlier ones have been dropped. `purging`: forgotten images may still be on disk.
    """

    versions: list[Version] = []
    undone: list[Version] = []
    standing: Standing = Standing()
    shortened: bool = False
    purging: bool = False


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    classifier: Classifier | None = None
    verdicts: Verdicts | None = None


class ProjectFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model, self.report = path / "model.safetensors", path / "report.html"
        self.store, self.features = path / "store", path / "features"

    @contextmanager
    def locked(self, tell: Callable[[str], None], create: bool = False) -> Iterator[Model]:
        """Changes take turns. Readers need no lock."""
        if not (self.model.exists() or (create and (self.path / LOCK).exists())):
            if not create:
                raise self._absent()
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
                if (self.path / "rosters").exists():
                    raise InputError(f"{self.model} is missing: {REMEDY}")
                self.commit(Model(Manifest()))
            yield self.read()

    def stamp(self) -> tuple[int, ...]:
        """Differs after each change."""
        try:
            status = self.model.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise self._absent() from None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def read(self) -> Model:
        self.stamp()
        content = self.model.read_bytes()  # once, as a change may replace the file at any moment
        try:
            arrays, metadata = safetensors.numpy.load(content), safetensors_metadata(content)
            if int(metadata["format"]) != 1:
                require_format(self.model, int(metadata["format"]), FORMAT)
            manifest = Manifest.model_validate_json(metadata["manifest"])
            if not manifest.standing.with_mistakes_counted().classes:
                return Model(manifest)
            # Format 1 judged its images without groups, so a change can't be compared with those verdicts.
            arrays.setdefault("scored", np.zeros(len(arrays["predicted"]), bool))
            classifier = Classifier(*(arrays[name] for name in Classifier.__dataclass_fields__))
            return Model(manifest, classifier, Verdicts(*(arrays[name] for name in Verdicts._fields)))
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise damaged(self.model, REMEDY) from error

    def commit(self, model: Model) -> None:
        """And then delete those of our files that it no longer names."""
        arrays = vars(model.classifier) | model.verdicts._asdict() if model.classifier and model.verdicts else {}
        metadata = {"format": str(FORMAT), "manifest": model.manifest.model_dump_json()}
        write_atomically(self.model, safetensors.numpy.save(arrays, metadata))
        versions = model.manifest.versions + model.manifest.undone
        named = {name for version in versions for name in (version.roster, version.backbone)}
        for kind, suffix in SUFFIXES.items():
            remove_own(
                file for file in named_like(self.path / kind, HASH + re.escape(suffix)) if file.stem not in named
            )
        for folder in self.feature_folders():
            if folder.name not in {version.features for version in versions}:
                remove_own(named_like(folder, FILE_NAME), [folder])

    def feature_folders(self) -> list[Path]:
        return [path for path in self.features.glob("*/") if re.fullmatch(f"{HASH}(-whole)?", path.name)]

    def file(self, kind: Kind, name: str) -> Path:
        return self.path / kind / (Path(name).name + SUFFIXES[kind])

    def add(self, kind: Kind, content: bytes) -> str:
        file = self.file(kind, name := hashlib.sha256(content).hexdigest()[:16])
        file.parent.mkdir(exist_ok=True)
        write_atomically(file, content)
        return name

    def roster(self, versions: list[Version]) -> Roster:
        """That of the last one."""
        if not versions:
            return Roster()
        file = self.file("rosters", versions[-1].roster)
        if not file.is_file() or hashlib.sha256(content := file.read_bytes()).hexdigest()[:16] != file.stem:
            raise damaged(file, REMEDY)
        return Roster.from_bytes(content, versions[-1].tuned)

    def _absent(self) -> InputError:
        return InputError(f"{self.path} is not a project: make one with 'amu teach'")
