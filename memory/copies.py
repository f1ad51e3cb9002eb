"""A copy of some of a store's images on another host's disk.

Its file has no name, so the system frees it when the process ends, however that happens. No copy can therefore outlive
its server, and keep an image that the store later forgets.
"""

import os
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .index import Split
from .records import Ids
from .samples import Samples
from .store import Store

PLACE = np.dtype([("id", np.int64), ("offset", np.int64), ("length", np.int64)])


class Parcel(NamedTuple):
    """Images on their way to a copy, with a checksum of all their bytes."""

    samples: Samples
    checksum: int


def parcel_of(store: Store, name: str, split: Split, ids: Ids) -> Parcel:
    """Those of a class's images that pass their checksums. A read of any other goes to the store itself."""
    found = store.shard(name).records(name, store.classes()[name], split, ids)
    sound = {image: record.packed for image, record in found if not isinstance(record, str)}
    samples = Samples.of(np.array(list(sound), np.int64), list(sound.values()))
    return Parcel(samples, zlib.crc32(samples.packed.data))


class Copy:
    """One thread may add while others fetch."""

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - it lasts as long as the process
        self._places: dict[tuple[str, Split], np.ndarray] = {}  # sorted by id
        self.images = self.size = 0

    def lacking(self, name: str, split: Split, ids: Ids) -> Ids:
        return ids[~np.isin(ids, self._places_of(name, split)["id"])]

    def add(self, name: str, split: Split, parcel: Parcel) -> None:
        """Raises OSError, and adds nothing, if the parcel was damaged on its way or the disk is full."""
        samples = parcel.samples
        if zlib.crc32(samples.packed.data) != parcel.checksum:
            raise OSError("some images were damaged on their way")
        if os.pwrite(self._file.fileno(), samples.packed.data, self.size) < len(samples.packed):
            raise OSError("the disk is full")
        added = np.empty(len(samples), PLACE)
        added["id"], added["offset"], added["length"] = (
            samples.ids,
            self.size + samples.bounds[:-1],
            np.diff(samples.bounds),
        )
        places = np.concatenate([self._places_of(name, split), added])
        self._places[name, split] = places[np.argsort(places["id"], kind="stable")]
        self.images, self.size = self.images + len(samples), self.size + len(samples.packed)

    def fetch(self, split: Split, ids: Mapping[str, Ids]) -> Samples | None:
        """As `Store.fetch`. None unless it has them all."""
        records, file = [], self._file.fileno()
        for name, wanted in ids.items():
            places = self._places_of(name, split)
            rows = np.searchsorted(places["id"], wanted)
            if (rows == len(places)).any() or (places["id"][rows] != wanted).any():
                return None
            records += [os.pread(file, length, offset) for _, offset, length in places[rows].tolist()]
        return Samples.of(np.concatenate(list(ids.values())), records)

    def _places_of(self, name: str, split: Split) -> np.ndarray:
        return self._places.get((name, split), np.empty(0, PLACE))
