"""One shard: the records and the index of some classes, which change in one transaction."""

import hashlib
import zlib
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import lmdb
import msgpack
import numpy as np

from .database import Database, scan
from .errors import InputError
from .files import require_format
from .index import Additions, ClassIndex, Split
from .records import Ids, Record

FORMAT = 2
REMEDY = "restore it, or ingest into a new store"
IDENTITY, INDEX, ABOUT = b"shard", b"index/", b"about/"


class About(NamedTuple):
    """Kept apart from the record, which draws send as it is."""

    checksum: int
    short_side: int
    origin: str


class Shard:
    """`identity` is the store's id and the shard's number."""

    def __init__(self, database: Database, identity: str) -> None:
        self.database, self.identity = database, identity

    @classmethod
    def create(cls, path: Path, identity: str) -> Self:
        database = Database.create(path)
        try:
            database.write(lambda transaction: transaction.put(IDENTITY, msgpack.packb([FORMAT, identity])))
        except OSError:
            database.close()
            raise
        return cls(database, identity)

    def require_identity(self) -> None:
        file = self.database.file
        with self.database.read() as transaction:
            found, *rest = msgpack.unpackb(transaction.get(IDENTITY))
        require_format(file, found, FORMAT)
        if rest != [self.identity]:
            raise InputError(f"{file} belongs to another store or another place in it: {REMEDY}")

    def classes(self) -> dict[str, ClassIndex]:
        with self.database.read() as transaction:
            return {name.decode(): ClassIndex.unpack(packed) for name, packed in scan(transaction, INDEX)}

    def add(self, name: str, choose: Callable[[ClassIndex], Additions]) -> Additions:
        """Add the records that `choose` picks once it has seen what the class holds; all of them or none."""

        def change(transaction: lmdb.Transaction) -> Additions:
            packed = transaction.get(INDEX + name.encode())
            index = ClassIndex.unpack(bytes(packed)) if packed else ClassIndex()
            additions = choose(index)
            for split, records in additions.items():
                for image, record in sorted(records.items()):
                    key = key_prefix(name, split) + image.to_bytes(8)
                    about = About(zlib.crc32(record.packed), record.short_side, record.origin)
                    transaction.put(key, record.packed)
                    transaction.put(ABOUT + key, msgpack.packb(about))
            if any(additions.values()):
                transaction.put(INDEX + name.encode(), index.extended(additions).pack())
            return additions

        return self.database.write(change)

    def origins(self, name: str, split: Split) -> dict[int, str]:
        with self.database.read() as transaction:
            entries = scan(transaction, ABOUT + key_prefix(name, split))
            # One that is damaged goes by its id, so that it can be forgotten.
            return {(image := int.from_bytes(key)): _about(packed, image).origin for key, packed in entries}

    def records(self, name: str, index: ClassIndex, split: Split, ids: Ids) -> Iterator[tuple[int, Record | str]]:
        """Each image's record as it was added, or what is wrong with it."""
        groups = index.groups()
        for image, key in zip(ids.tolist(), keys(name, split, ids), strict=True):
            with self.database.read() as transaction:
                packed, about = transaction.get(key), transaction.get(ABOUT + key)
            checksum, side, origin = _about(about, image)
            if packed is None or zlib.crc32(packed) != checksum:
                yield image, f"image {origin!r} of class {name!r} {'fails its checksum' if packed else 'is missing'}"
            else:
                yield image, Record(image, side, bytes(packed), origin, groups.get(image, 0))

    def unindexed(self, classes: dict[str, ClassIndex]) -> int:
        """Entries beyond those that the shard's index calls for. Negative if some are missing."""
        with self.database.read() as transaction:
            return transaction.stat()["entries"] - 1 - sum(1 + 2 * len(index) for index in classes.values())


def _about(packed: bytes | memoryview | None, image: int) -> About:
    try:
        return About(*msgpack.unpackb(packed))
    except (ValueError, TypeError):
        return About(-1, 0, str(image))


@lru_cache(maxsize=1 << 16)
def tag(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()[:8]


def key_prefix(name: str, split: Split) -> bytes:
    return split.encode() + b"/" + tag(name)


def keys(name: str, split: Split, ids: Ids) -> list[bytes]:
    """Built as one array, as a draw has thousands."""
    prefix = key_prefix(name, split)
    layout, as_bytes = _key_types(len(prefix))
    table = np.empty(len(ids), layout)
    table["prefix"], table["id"] = prefix, ids
    return table.view(as_bytes).tolist()


@cache
def _key_types(prefix_length: int) -> tuple[np.dtype, np.dtype]:
    return np.dtype([("prefix", f"V{prefix_length}"), ("id", ">i8")]), np.dtype(f"V{prefix_length + 8}")
