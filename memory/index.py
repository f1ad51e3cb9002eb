"""What the store knows of a class without reading its images."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

import msgpack
import numpy as np

from .records import Ids, Record

Split = Literal["train", "test"]
SPLITS: tuple[Split, Split] = ("train", "test")
Additions = Mapping[Split, Mapping[int, Record]]


def _no_ids() -> Ids:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class ClassIndex:
    """The sorted ids of one class's images, and the sums of their short sides and of their records' lengths.

    `grouped` has an id and its group, in turn, for each image that has a group.
    """

    train: Ids = field(default_factory=_no_ids)
    test: Ids = field(default_factory=_no_ids)
    grouped: Ids = field(default_factory=_no_ids)
    sides: int = 0
    size: int = 0

    def __len__(self) -> int:
        return len(self.train) + len(self.test)

    @property
    def side(self) -> float:
        return self.sides / len(self)

    def ids(self, split: Split) -> Ids:
        return self.train if split == "train" else self.test

    def groups(self) -> dict[int, int]:
        return dict(zip(self.grouped[::2].tolist(), self.grouped[1::2].tolist(), strict=True))

    def group_splits(self) -> list[tuple[int, Split]]:
        """The group and the split of each image that has a group, training images first."""
        if not (groups := self.groups()):
            return []
        return [(groups[image], split) for split in SPLITS for image in self.ids(split).tolist() if image in groups]

    def divide(self, validation: float | None) -> tuple[Ids, Ids]:
        """The training ids, divided into those to train on and a share to validate on.

        Ids and groups are hashes, so the first ones are a random sample that is the same for every seed.
        """
        if not validation or len(self.train) < 2:
            return self.train, self.train[:0]
        groups = self.groups()
        units = np.array([groups.get(image, image) for image in originals(self.train).tolist()])
        ranked = np.sort(units)
        wanted = min(max(1, round(validation * len(units))), len(units) - 1)
        scored = units < ranked[wanted]
        if groups and not scored.any() and ranked[0] != ranked[-1]:  # the first group is larger than the share
            scored = units == ranked[0]
        return self.train[~scored], self.train[scored]

    def fingerprint(self) -> str:
        return hashlib.sha256(msgpack.packb([pack_ids(self.train), pack_ids(self.test)])).hexdigest()[:16]

    def extended(self, additions: Additions) -> "ClassIndex":
        train, test = (np.union1d(self.ids(s), np.fromiter(additions.get(s, ()), np.int64)) for s in SPLITS)
        added = [entry for records in additions.values() for entry in records.items()]
        groups = self.groups() | {image: record.group for image, record in added if record.group}
        sides = self.sides + sum(record.short_side for _, record in added)
        size = self.size + sum(len(record.packed) for _, record in added)
        return ClassIndex(train, test, np.array(sorted(groups.items()), np.int64).ravel(), sides, size)

    def pack(self) -> bytes:
        return msgpack.packb([*map(pack_ids, (self.train, self.test, self.grouped)), self.sides, self.size])

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        train, test, grouped, sides, size = msgpack.unpackb(packed)
        return cls(unpack_ids(train), unpack_ids(test), unpack_ids(grouped), sides, size)


def originals(ids: Ids) -> Ids:
    """For each of some sorted ids, the digest of its pixels: copies of one image have consecutive ids."""
    return np.maximum.accumulate(np.where(np.diff(ids, prepend=-2) == 1, 0, ids))


def fingerprint(classes: Mapping[str, ClassIndex], names: Iterable[str]) -> str:
    return hashlib.sha256(msgpack.packb([[name, classes[name].fingerprint()] for name in sorted(names)])).hexdigest()


def pack_ids(ids: Ids) -> bytes:
    return np.asarray(ids, "<i8").tobytes()


def unpack_ids(packed: bytes) -> Ids:
    return np.frombuffer(packed, "<i8")
