"""Frozen features that were computed once, for every learner of a job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...evaluation.metrics import Floats


@dataclass(frozen=True)
class FeatureTable:
    """Two arrays, which the processes of a node share without copying. `keys` is sorted."""

    keys: NDArray[np.bytes_]
    features: Floats

    @classmethod
    def of(cls, keys: Sequence[bytes] | NDArray[np.bytes_], features: Floats) -> Self:
        order = np.argsort(keys := np.asarray(keys))
        return cls(keys[order], features[order])

    @classmethod
    def joined(cls, parts: Sequence["FeatureTable"]) -> Self:
        return cls.of(np.concatenate([part.keys for part in parts]), np.concatenate([part.features for part in parts]))

    def look_up(self, keys: list[bytes]) -> dict[bytes, Floats]:
        """Those that it has."""
        rows = self.keys.searchsorted(np.array(keys)).clip(max=len(self.keys) - 1)
        return {key: self.features[row] for key, row in zip(keys, rows, strict=True) if self.keys[row] == key}


shared_tables: list[FeatureTable] = []  # those that this process was given
