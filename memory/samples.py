"""Images on their way from the memory, still packed: whoever reads them pays for decoding, not the server."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from .decoding import Framing, Pixels, square
from .errors import InputError
from .records import LARGEST_RAW_AREA, Ids, decode, pack


@contextmanager
def explaining_damage() -> Iterator[None]:
    """Round the decoding of records."""
    try:
        yield
    except (OSError, ValueError, TypeError) as error:
        raise InputError("the store holds a damaged image: 'amu memory verify' names it") from error


@dataclass(frozen=True)
class Samples:
    """Record i is `packed[bounds[i]:bounds[i + 1]]`. One array crosses Ray without being pickled."""

    ids: Ids
    packed: NDArray[np.uint8]
    bounds: NDArray[np.int64]

    @classmethod
    def of(cls, ids: Ids, records: Sequence[bytes | memoryview]) -> "Samples":
        """The records, copied into one array."""
        bounds = np.fromiter(map(len, [b"", *records]), np.int64).cumsum()
        return cls(ids, np.frombuffer(b"".join(records), np.uint8), bounds)

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        """One or more, in turn."""
        bounds = np.concatenate([[0], *(np.diff(part.bounds) for part in parts)]).cumsum()
        return cls(np.concatenate([p.ids for p in parts]), np.concatenate([p.packed for p in parts]), bounds)

    def __len__(self) -> int:
        return len(self.ids)

    def pixels(self, size: int, threads: int = 1, framing: Framing = "whole") -> Pixels:
        """RGB images of shape (count, size, size, 3): each squeezed `whole` into the square, or its central `crop`."""
        if size < 1:
            raise InputError(f"images can't have a side of {size} pixels")
        threads = max(threads, 1)
        images = np.empty((len(self), size, size, 3), np.uint8)
        if (rows := self._raw_rows(size)) is not None:
            images.reshape(rows.shape)[:] = rows
            return images

        def fill(positions: range) -> None:
            for at in positions:
                images[at] = square(decode(self.record(at), size), size, framing)

        with explaining_damage(), ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, (range(first, len(self), threads) for first in range(threads))))
        return images

    def record(self, position: int) -> memoryview:
        return self.packed[self.bounds[position] : self.bounds[position + 1]].data

    def divide(self, counts: Mapping[str, int]) -> dict[str, "Samples"]:
        """Consecutive parts of these lengths, without copying the images."""
        parts = {}
        for name, end in zip(counts, accumulate(counts.values()), strict=True):
            start = end - counts[name]
            bounds = self.bounds[start : end + 1]
            parts[name] = Samples(self.ids[start:end], self.packed[bounds[0] : bounds[-1]], bounds - bounds[0])
        return parts

    def _raw_rows(self, size: int) -> Pixels | None:
        """Each image's bytes as a row, if all are stored raw at just this size."""
        if size * size > LARGEST_RAW_AREA:
            return None
        length = 3 * size * size
        header = np.frombuffer(pack("raw", size, size, bytes(length))[:-length], np.uint8)
        if (np.diff(self.bounds) != len(header) + length).any():
            return None
        rows = self.packed.reshape(len(self), len(header) + length)
        return rows[:, len(header) :] if (rows[:, : len(header)] == header).all() else None


@dataclass(frozen=True)
class Grant:
    """The answer to a draw. `images` has `counts[name]` of each class in turn; the quota left out `denied`."""

    counts: dict[str, int]
    images: Samples
    denied: list[str]

    @cached_property
    def samples(self) -> dict[str, Samples]:
        """The images by class."""
        return self.images.divide(self.counts)
