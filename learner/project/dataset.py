"""Which images a project has, and under which labels. The store only holds them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from ...evaluation.metrics import Labels
from ...memory.records import Ids


class Entry(NamedTuple):
    """`held_out`: the classifier doesn't learn from it. `is_test`: that is because it came in a test split.

    `tuned_on`: the backbone may have been fine-tuned on it. `confirmed`: the user has reviewed its label.
    """

    label: str
    held_out: bool = False
    group: int = 0
    is_test: bool = False
    tuned_on: bool = False
    confirmed: bool = False


@dataclass(frozen=True)
class DatasetVersion:
    """By the digest of each image's pixels. The arrays are in the order of the digests, and `classes` is sorted.

    A label that only held-out images have is no class. Those images wait, outside the arrays, until it is taught.
    """

    entries: Mapping[int, Entry] = field(default_factory=dict)

    @cached_property
    def classes(self) -> list[str]:
        return sorted({entry.label for entry in self.entries.values() if not entry.held_out})

    @cached_property
    def ids(self) -> Ids:
        classes = set(self.classes)
        return np.sort(np.array([image for image, entry in self.entries.items() if entry.label in classes], np.int64))

    @cached_property
    def labels(self) -> Labels:
        number = {name: label for label, name in enumerate(self.classes)}
        return np.array([number[entry.label] for entry in self._in_order], np.int64)

    @cached_property
    def held_out(self) -> NDArray[np.bool_]:
        return np.array([entry.held_out for entry in self._in_order], np.bool_)

    @cached_property
    def tuned_on(self) -> NDArray[np.bool_]:
        return np.array([entry.tuned_on for entry in self._in_order], np.bool_)

    @cached_property
    def confirmed(self) -> NDArray[np.bool_]:
        return np.array([entry.confirmed for entry in self._in_order], np.bool_)

    @cached_property
    def given_groups(self) -> Ids:
        return np.array([entry.group for entry in self._in_order], np.int64)

    def renamed(self, old: str, new: str) -> "DatasetVersion":
        return DatasetVersion({at: e._replace(label=new) if e.label == old else e for at, e in self.entries.items()})

    def reviewed(self, labels: Mapping[int, str]) -> "DatasetVersion":
        """With these labels, by image, as confirmed ones."""
        changed = {image: self.entries[image]._replace(label=label, confirmed=True) for image, label in labels.items()}
        return DatasetVersion({**self.entries, **changed})

    def without(self, images: Collection[int], classes: Collection[str]) -> "DatasetVersion":
        return DatasetVersion({at: e for at, e in self.entries.items() if at not in images and e.label not in classes})

    def with_tuned_on(self, images: Collection[int]) -> "DatasetVersion":
        """With these as the only images that the backbone was fine-tuned on."""
        return DatasetVersion({at: e._replace(tuned_on=at in images) for at, e in self.entries.items()})

    def to_bytes(self) -> bytes:
        return msgpack.packb(self.entries)

    @classmethod
    def from_bytes(cls, content: bytes, tuned: bool) -> "DatasetVersion":
        """Format 1 has three values an entry. There, a `tuned` backbone may have trained on all that isn't held out."""
        stored = msgpack.unpackb(content, strict_map_key=False)
        entries = {image: Entry(*values) for image, values in stored.items()}
        if tuned and len(next(iter(stored.values()), ())) == 3:
            return cls(entries).with_tuned_on({image for image, entry in entries.items() if not entry.held_out})
        return cls(entries)

    @cached_property
    def _in_order(self) -> list[Entry]:
        return [self.entries[image] for image in self.ids.tolist()]
