"""Which images a project has learned from, and under which labels. The store only holds them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from ...evaluation.metrics import Labels
from ...memory.index import Split
from ...memory.records import Ids


class Entry(NamedTuple):
    label: str
    held_out: bool
    group: int = 0

    @property
    def split(self) -> Split:
        return "test" if self.held_out else "train"


@dataclass(frozen=True)
class Roster:
    """By the digest of each image's pixels. The arrays are in the order of the digests, and `classes` is sorted."""

    entries: Mapping[int, Entry] = field(default_factory=dict)

    @classmethod
    def of(cls, entries: Mapping[int, Entry]) -> "Roster":
        """A class with only held-out images learns from them, and they can never judge again."""
        trained = {entry.label for entry in entries.values() if not entry.held_out}
        return cls({at: e if e.label in trained else e._replace(held_out=False) for at, e in entries.items()})

    @cached_property
    def ids(self) -> Ids:
        return np.array(sorted(self.entries), np.int64)

    @cached_property
    def classes(self) -> list[str]:
        return sorted({entry.label for entry in self.entries.values()})

    @cached_property
    def labels(self) -> Labels:
        number = {name: label for label, name in enumerate(self.classes)}
        return np.array([number[self.entries[image].label] for image in self.ids.tolist()], np.int64)

    @cached_property
    def held_out(self) -> NDArray[np.bool_]:
        return np.array([self.entries[image].held_out for image in self.ids.tolist()], np.bool_)

    def divided_groups(self) -> set[int]:
        taught, held_out = ({e.group for e in self.entries.values() if e.held_out == side} for side in (False, True))
        return (taught & held_out) - {0}

    def renamed(self, old: str, new: str) -> "Roster":
        return Roster({at: e._replace(label=new) if e.label == old else e for at, e in self.entries.items()})

    def without(self, images: Collection[int], classes: Collection[str]) -> "Roster":
        return Roster.of({at: e for at, e in self.entries.items() if at not in images and e.label not in classes})

    def to_bytes(self) -> bytes:
        return msgpack.packb(self.entries)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Roster":
        return cls.of({at: Entry(*entry) for at, entry in msgpack.unpackb(content, strict_map_key=False).items()})
