"""A project's images by digest. The store has each under the label that it first came with."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache

import numpy as np

from ...memory import InputError, Store
from ...memory.decoding import Framing, Pixels
from ...memory.index import SPLITS, Split, originals
from ...memory.records import Ids


class StoredImages:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._origins = cache(lambda name, split: store.shard(name).origins(name, split))
        self._homes: dict[int, tuple[str, Split]] = {
            image: (name, split)
            for split in SPLITS
            for name, index in store.classes().items()
            for image in index.ids(split).tolist()
        }

    def pixels(self, ids: Ids, size: int, framing: Framing, threads: int = 1) -> Pixels:
        pixels = np.empty((len(ids), size, size, 3), np.uint8)
        rows: dict[Split, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (name, split) in enumerate(map(self._home, ids.tolist())):
            rows[split][name].append(row)
        for split, by_class in rows.items():
            samples = self._store.fetch(split, {name: ids[part] for name, part in by_class.items()})
            pixels[np.concatenate([*by_class.values()])] = samples.pixels(size, threads, framing)
        return pixels

    def count_besides(self, ids: Collection[int]) -> int:
        """How many images the store has other than these."""
        held = (index.ids(split) for index in self._store.classes().values() for split in SPLITS)
        return len({image for part in held for image in originals(part).tolist()}.difference(ids))

    def origin(self, image: int) -> str:
        name, split = self._home(image)
        return self._origins(name, split)[image]

    def _home(self, image: int) -> tuple[str, Split]:
        if image not in self._homes:
            raise InputError(f"{self._store.path} lacks some of the project's images: restore it from a copy")
        return self._homes[image]
