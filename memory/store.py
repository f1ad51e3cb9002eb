"""The images at rest: a folder of LMDB shards, which any number of processes may have open."""

import secrets
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import numpy as np

from .database import Database
from .decoding import UNRECORDED_TONES, USUAL_TONES, Tones
from .errors import InputError
from .files import damaged, lock, read_json, remove_own, write_json
from .index import ClassIndex, Split
from .ledger import FOLDER as LEDGER
from .ledger import LOCK as LEDGER_LOCK
from .records import Ids
from .samples import Samples
from .shard import FORMAT, REMEDY, Shard, keys, tag

SHARDS = 8
MANIFEST = "store.json"
USE_LOCK = ".store.lock"
WRITE_LOCK = ".ingest.lock"


class Store:
    def __init__(self, path: Path | str, *, alone: bool = False) -> None:
        """`alone` refuses a store that is in use, and makes others wait until this is closed."""
        self.path = Path(path)
        layout = shard_layout(self.path)
        in_use = f"{self.path} is in use by a run, a server or an ingest: stop that first" if alone else None
        with ExitStack() as opened:
            opened.enter_context(lock(self.path / USE_LOCK, shared=not alone, if_taken=in_use))
            self.shards = [
                Shard(opened.enter_context(closing(Database.open(folder, REMEDY))), identity)
                for folder, identity in layout.items()
            ]
            for shard in self.shards:
                shard.require_identity()
            self._opened = opened.pop_all()
        self._classes: tuple[list[int], dict[str, ClassIndex]] = [], {}

    @staticmethod
    def exists(path: Path | str) -> bool:
        return (Path(path) / MANIFEST).is_file()

    def tones(self) -> Tones:
        """How its images are decoded. It is kept, so that an image which arrives again is known."""
        return Tones(*read_json(self.path / MANIFEST, FORMAT, REMEDY).get("tones", UNRECORDED_TONES))

    def set_tones(self, tones: Tones) -> None:
        """The caller holds the write lock."""
        write_json(self.path / MANIFEST, read_json(self.path / MANIFEST, FORMAT, REMEDY) | {"tones": tones})

    def versions(self) -> list[int]:
        """They change whenever an image is added."""
        return [shard.database.version() for shard in self.shards]

    def classes(self) -> dict[str, ClassIndex]:
        """What the store holds now, by name. Later additions leave the returned index as it is."""
        if (versions := self.versions()) != self._classes[0]:
            self._classes = versions, dict(sorted(entry for shard in self.shards for entry in shard.classes().items()))
        return self._classes[1]

    @staticmethod
    def shard_number(name: str) -> int:
        return tag(name)[0] % SHARDS

    def shard(self, name: str) -> Shard:
        return self.shards[self.shard_number(name)]

    def fetch(self, split: Split, ids: Mapping[str, Ids]) -> Samples:
        """The images of each class in turn, copied once: from the files' pages into one array."""
        views: list[Any] = []
        with ExitStack() as stack:
            reading = {s: stack.enter_context(s.database.read(views=True)) for s in set(map(self.shard, ids))}
            for name, wanted in ids.items():
                views += map(reading[self.shard(name)].get, keys(name, split, wanted))
            try:
                return Samples.of(np.concatenate([np.empty(0, np.int64), *ids.values()]), views)
            except TypeError:
                raise InputError(f"{self.path} lacks some images: check it with 'amu memory verify'") from None

    def close(self) -> None:
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def shard_layout(store: Path) -> dict[Path, str]:
    """Each shard's folder, and the identity that it must have."""
    if not Store.exists(store):
        raise InputError(f"{store} is not a store: make one with 'amu memory ingest'")
    manifest = read_json(store / MANIFEST, FORMAT, REMEDY)
    if not (manifest.get("id") and manifest.get("shards") == SHARDS):
        raise damaged(store / MANIFEST, REMEDY)
    return _layout(store, manifest["id"])


def create_store(path: Path) -> None:
    """Make an empty store, unless there is one."""
    # The lock file marks a folder as ours, so that an interrupted creation can be done again.
    if path.exists() and any(path.iterdir()) and not (Store.exists(path) or (path / WRITE_LOCK).exists()):
        raise InputError(f"{path} is neither a store nor empty: name a new folder for the store")
    path.mkdir(parents=True, exist_ok=True)
    with lock(path / WRITE_LOCK):
        if Store.exists(path):
            return
        unfinished = path / f".{MANIFEST}.partial"
        if (path / "shards").exists() and not unfinished.exists():
            raise InputError(f"{path / MANIFEST} is missing: {REMEDY}")
        unfinished.touch()
        shutil.rmtree(path / "shards", ignore_errors=True)
        store_id = secrets.token_hex(8)
        for folder, identity in _layout(path, store_id).items():
            Shard.create(folder, identity).database.close()
        write_json(path / MANIFEST, {"format": FORMAT, "id": store_id, "shards": SHARDS, "tones": USUAL_TONES})


def store_files(path: Path) -> list[Path]:
    """The files at `path` that are a store's own, with the manifest first."""
    databases = [*_layout(path, ""), path / LEDGER]
    names = (MANIFEST, f".{MANIFEST}.partial", USE_LOCK, WRITE_LOCK, LEDGER_LOCK)
    files = [*(path / name for name in names), *(at / name for at in databases for name in ("data.mdb", "lock.mdb"))]
    return [file for file in files if file.is_file()]


def remove_store(path: Path) -> None:
    """Remove a store, but nothing that a user has put in its folder. Of a link to a store, only the link goes."""
    if path.is_symlink():
        path.unlink()
    remove_own(store_files(path), [*_layout(path, ""), path / "shards", path / LEDGER, path])


def move_store(old: Path, new: Path) -> None:
    """Into a folder that may exist. It is a store only once all of it is there."""
    for file in reversed(store_files(old)):
        (new / file.relative_to(old)).parent.mkdir(parents=True, exist_ok=True)
        file.replace(new / file.relative_to(old))
    remove_store(old)


def _layout(store: Path, store_id: str) -> dict[Path, str]:
    return {store / "shards" / f"{number:03}": f"{store_id}/{number}" for number in range(SHARDS)}
