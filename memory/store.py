"""The images at rest: LMDB shards, each with the records and the index of its classes."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import lmdb
import msgpack
import numpy as np
from filelock import FileLock

from .database import Database, scan
from .errors import InputError
from .files import read_json, write_json
from .records import Ids, Record, Samples

Split = Literal["train", "test"]
Additions = Mapping[Split, Mapping[int, Record]]

FORMAT = 1
SHARDS = 8
MANIFEST = "store.json"
LOCK = ".store.lock"
INDEX_PREFIX = b"index/"


@dataclass(frozen=True)
class ClassIndex:
    """The sorted ids of one class's images, and their mean short side in pixels."""

    train: Ids = field(default_factory=lambda: np.empty(0, np.int64))
    test: Ids = field(default_factory=lambda: np.empty(0, np.int64))
    side: float = 0.0

    def __len__(self) -> int:
        return len(self.train) + len(self.test)

    def ids(self, split: Split) -> Ids:
        return self.train if split == "train" else self.test

    def divide(self, validation: float | None) -> tuple[Ids, Ids]:
        """The training ids, divided into those to train on and a share to validate on.

        Ids are hashes, so the first ones are a random sample that is the same for every seed.
        """
        cut = min(max(1, round(validation * len(self.train))), len(self.train) - 1) if validation else 0
        while cut > 0 and self.train[cut] == self.train[cut - 1] + 1:  # copies of one image stay together
            cut -= 1
        return self.train[max(cut, 0) :], self.train[: max(cut, 0)]

    def fingerprint(self) -> str:
        return hashlib.sha256(msgpack.packb([pack_ids(self.train), pack_ids(self.test)])).hexdigest()[:16]


class Store:
    """A class lives in one shard, so that its records and its index change in one transaction."""

    def __init__(self, path: Path | str, *, create: bool = False) -> None:
        self.path = Path(path)
        if create:
            _create(self.path)
        if not Store.exists(self.path):
            raise InputError(f"{self.path} is not a store: make one with 'amu memory ingest'")
        self._shards: list[Database] = []
        try:
            for number in range(
                read_json(self.path / MANIFEST, FORMAT, "restore it, or ingest into a new store")["shards"]
            ):
                self._shards.append(Database(_shard_path(self.path, number)))
        except InputError:
            self.close()
            raise

    @staticmethod
    def exists(path: Path | str) -> bool:
        return (Path(path) / MANIFEST).is_file()

    def classes(self) -> dict[str, ClassIndex]:
        found: dict[str, ClassIndex] = {}
        for shard in self._shards:
            with shard.read() as transaction:
                found |= {name.decode(): _unpack_index(packed) for name, packed in scan(transaction, INDEX_PREFIX)}
        return dict(sorted(found.items()))

    def fetch(self, name: str, split: Split, ids: Ids) -> Samples:
        shard, prefix = self._locate(name, split)
        with shard.read() as transaction:
            records = [transaction.get(prefix + key.to_bytes(8)) for key in ids.tolist()]
        found = [bytes(record) for record in records if record is not None]
        if len(found) < len(ids):
            raise InputError(f"{self.path} lacks {len(ids) - len(found)} {split} images of class {name!r}")
        return Samples(ids, found)

    def add(self, name: str, choose: Callable[[ClassIndex], Additions]) -> Additions:
        """Add the records that `choose` picks once it has seen what the class holds; all of them or none."""
        index_key = INDEX_PREFIX + name.encode()

        def change(transaction: lmdb.Transaction) -> Additions:
            packed = transaction.get(index_key)
            index = _unpack_index(bytes(packed)) if packed else ClassIndex()
            additions = choose(index)
            for split, records in additions.items():
                _, prefix = self._locate(name, split)
                for key in sorted(records):
                    transaction.put(prefix + key.to_bytes(8), records[key].packed)
            if any(additions.values()):
                transaction.put(index_key, _pack_index(index, additions))
            return additions

        return self._locate(name, "train")[0].write(change)

    def close(self) -> None:
        for shard in self._shards:
            shard.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _locate(self, name: str, split: Split) -> tuple[Database, bytes]:
        """The class's shard, and the prefix of its records' keys."""
        tag = hashlib.sha256(name.encode()).digest()[:8]
        return self._shards[tag[0] % len(self._shards)], split.encode() + b"/" + tag


def pack_ids(ids: Ids) -> bytes:
    return ids.astype("<i8").tobytes()


def unpack_ids(packed: bytes) -> Ids:
    return np.frombuffer(packed, "<i8")


def _pack_index(index: ClassIndex, additions: Additions) -> bytes:
    sides = [record.short_side for records in additions.values() for record in records.values()]
    fields: dict[str, object] = {"side": (index.side * len(index) + sum(sides)) / (len(index) + len(sides))}
    for split in ("train", "test"):
        fields[split] = pack_ids(np.union1d(index.ids(split), np.fromiter(additions.get(split, ()), np.int64)))
    return msgpack.packb(fields)


def _unpack_index(packed: bytes) -> ClassIndex:
    fields = msgpack.unpackb(packed)
    return ClassIndex(unpack_ids(fields["train"]), unpack_ids(fields["test"]), fields["side"])


def _shard_path(store: Path, number: int) -> Path:
    return store / "shards" / f"{number:03}"


def _create(path: Path) -> None:
    # The lock file marks a folder as ours, so that an interrupted creation can be completed.
    if path.exists() and not (Store.exists(path) or (path / LOCK).exists()) and any(path.iterdir()):
        raise InputError(f"{path} is neither a store nor empty: name a new folder for the store")
    path.mkdir(parents=True, exist_ok=True)
    (path / LOCK).touch()
    with FileLock(path / LOCK):
        if Store.exists(path):
            return
        (path / "shards").mkdir(exist_ok=True)
        for number in range(SHARDS):
            Database(_shard_path(path, number), create=True).close()
        write_json(path / MANIFEST, {"format": FORMAT, "shards": SHARDS})
