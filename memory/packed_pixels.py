"""Images that stay compressed until they are needed, for tasks whose pixels would not fit in memory."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .decoding import Framing, Pixels
from .records import decode
from .samples import Samples, explaining_damage


@dataclass(frozen=True)
class PackedPixels:
    """Stands in for an array of squares. Selecting and joining copy no image, and `np.asarray` decodes them."""

    records: NDArray[np.object_]
    side: int
    framing: Framing
    threads: int

    @classmethod
    def of(cls, samples: Samples, side: int, framing: Framing, threads: int) -> Self:
        records = np.fromiter((bytes(samples.record(at)) for at in range(len(samples))), object, len(samples))
        return cls(records, side, framing, threads)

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
        return Samples.of(np.arange(len(self)), self.records.tolist()).pixels(self.side, self.threads, self.framing)

    def crops(self, boxes: NDArray[np.floating]) -> Pixels:
        """A part of each stored image, as a square. A box is left, top, right and bottom, from 0 to 1."""

        def crop(record: bytes, box: list[float]) -> Pixels:
            left, top, right, bottom = box
            image = decode(record, ceil(self.side / min(right - left, bottom - top)))
            inside = left * image.width, top * image.height, right * image.width, bottom * image.height
            return np.asarray(image.resize((self.side, self.side), Image.Resampling.BILINEAR, inside))

        with explaining_damage(), ThreadPoolExecutor(self.threads) as pool:
            return np.stack(list(pool.map(crop, self.records, boxes.tolist())))


AnyPixels = Pixels | PackedPixels


def join_pixels(parts: Sequence[AnyPixels]) -> AnyPixels:
    """One or more of one kind, in turn."""
    if packed := [part for part in parts if isinstance(part, PackedPixels)]:
        assert len(packed) == len(parts)
        return replace(packed[0], records=np.concatenate([part.records for part in packed]))
    return np.concatenate(parts)
