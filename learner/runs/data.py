"""A job's data: a store that jobs share, or a source that the job copies into a store of its own."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...memory import ClassIndex, InputError, Source, Store, ingest, open_source
from ...memory.errors import name_some
from ...memory.files import write_json
from ...memory.sources import NAMED
from ...memory.store import move_store
from ..out_folder import Origin, OutFolder, read_model
from ..progress import Observer


@dataclass(frozen=True)
class ResolvedStore:
    """`notes` are those of an ingest, if there was one. `keep_store`: the folder's own store is the one in use."""

    store: Path
    classes: dict[str, ClassIndex]
    notes: list[str]
    keep_store: bool


@dataclass(frozen=True)
class Data:
    name: str
    location: Path | Source
    fingerprints: dict[str, str]
    stored: dict[str, ClassIndex] | None = None

    @classmethod
    def open(cls, data: Path | str, out: Path, observer: Observer, exclude: Sequence[str] = ()) -> "Data":
        if data not in NAMED and Store.exists(data):
            require_no_exclusion(data, exclude)
            return cls.of_store(Path(data), _classes(Path(data)))
        source = open_source(data, apart_from=out, exclude=exclude)
        observer.begin(f"Checking {len(source):,} files", len(source))
        return cls(Path(data).resolve().name, source, source.fingerprints(observer.advance))

    @classmethod
    def of_store(cls, store: Path, classes: dict[str, ClassIndex], name: str = "") -> "Data":
        fingerprints = {label: index.fingerprint() for label, index in classes.items()}
        return cls(name or store.resolve().name, store.resolve(), fingerprints, classes)

    @property
    def is_source(self) -> bool:
        return isinstance(self.location, Source)

    def difference(self, earlier: Origin, own_store: Path) -> str:
        """How this differs from a job's data. The store that the job made can stand in for its source."""
        if earlier.own_store and self.location == own_store.resolve():
            return ""  # the ledger knows if that has changed
        if self.is_source != earlier.own_store:
            return f"its data was a {'source, not a store' if earlier.own_store else 'store, not a source'}"
        before, now = earlier.data, self.fingerprints
        changes = {
            "has gained class": [name for name in now if name not in before],
            "has lost class": [name for name in before if name not in now],
            "has changed in class": [name for name in now if before.get(name, now[name]) != now[name]],
        }
        found = "; ".join(f"the data {change} {name_some(names)}" for change, names in changes.items() if names)
        if found and earlier.own_store:
            found += f"; to go on with the images that it began with, give {own_store} as the data"
        return found

    @contextmanager
    def resolved_store(self, folder: OutFolder[Any], resuming: bool, observer: Observer) -> Iterator[ResolvedStore]:
        """A source is ingested beside the folder's store, and takes its place only if the block succeeds."""
        own = folder.store.resolve()
        try:
            if isinstance(self.location, Path):
                yield ResolvedStore(self.location, self.stored or {}, [], keep_store=self.location == own)
            elif resuming and Store.exists(own):
                yield ResolvedStore(own, _classes(own), [], keep_store=True)
            else:
                notes = self._ingested(self.location, folder.incoming_store, observer).notes
                yield ResolvedStore(own, _classes(folder.incoming_store), notes, keep_store=False)
                move_store(folder.incoming_store, folder.store)
        finally:
            if folder.manifest.exists():
                shutil.rmtree(folder.incoming_store, ignore_errors=True)

    def _ingested(self, source: Source, store: Path, observer: Observer) -> Origin:
        """A finished ingest is kept until the folder has a job, so that a mistyped setting doesn't cost it."""
        record = store / "source.json"
        if (origin := read_model(record, Origin, f"delete {store}")) and origin.data == self.fingerprints:
            return origin
        shutil.rmtree(store, ignore_errors=True)
        observer.ingesting(len(source))
        try:
            origin = Origin(data=self.fingerprints, own_store=True, notes=ingest(store, source, observer.advance).notes)
        except BaseException:
            shutil.rmtree(store, ignore_errors=True)
            raise
        write_json(record, origin.model_dump())
        return origin


def require_no_exclusion(store: Path | str, exclude: Sequence[str]) -> None:
    if exclude:
        raise InputError(f"{store} is a store, which is used whole: give --exclude to 'amu memory ingest'")


def _classes(store: Path) -> dict[str, ClassIndex]:
    with Store(store) as opened:
        return opened.classes()
