"""Images that stay compressed until they are needed, for tasks whose pixels would not fit in memory."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .decoding import Framing, Pixels
from .samples import Samples

MOST_IN_MEMORY = 16 << 20  # of one class. A mapped file stays open, so small ones are not worth it


@dataclass(frozen=True)
class PackedPixels:
    """Stands in for an array of squares. Selecting and joining copy no image, and `np.asarray` decodes them."""

    records: NDArray[np.object_]
    side: int
    framing: Framing
    threads: int

    @classmethod
    def of(cls, samples: Samples, side: int, framing: Framing, threads: int) -> Self:
        packed = _on_disk(samples.packed) if len(samples.packed) > MOST_IN_MEMORY else samples.packed.copy()
        records = (packed[start:end] for start, end in pairwise(samples.bounds))
        return cls(np.fromiter(records, object, len(samples)), side, framing, threads)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self), self.side, self.side, 3

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, positions: NDArray[np.int64] | slice) -> Self:
        return replace(self, records=self.records[positions])

    def __array__(self, *_: Any, **__: Any) -> Pixels:
        return Samples.of(np.arange(len(self)), [each.data for each in self.records]).pixels(
            self.side, self.threads, self.framing
        )


def _on_disk(packed: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Mapped from a file without a name, which the system keeps in memory only as far as there is room."""
    with tempfile.TemporaryFile() as file:
        file.write(packed.data)
        file.flush()
        return np.asarray(np.memmap(file, np.uint8, "r"))


AnyPixels = Pixels | PackedPixels


def join_pixels(parts: Sequence[AnyPixels]) -> AnyPixels:
    """One or more of one kind, in turn."""
    if packed := [part for part in parts if isinstance(part, PackedPixels)]:
        assert len(packed) == len(parts)
        return replace(packed[0], records=np.concatenate([part.records for part in packed]))
    return np.concatenate(parts)
