"""A project's images by digest. The store has each under the label that it first came with."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...memory import InputError, Store
from ...memory.decoding import STORED_SHORT_SIDE, Framing, Pixels
from ...memory.index import SPLITS, Split, originals
from ...memory.records import Ids, decode
from ...memory.samples import explaining_damage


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

    def name(self, image: int) -> str:
        """Its origin, to show. Projects of format 1 stored some images under the user's whole path."""
        path = PurePosixPath(origin := self.origin(image))
        return "/".join(path.parts[1:][-2:]) if path.is_absolute() else origin

    def image(self, image: int) -> Image.Image:
        """In its own shape."""
        name, split = self._home(image)
        with explaining_damage():
            return decode(self._store.fetch(split, {name: np.array([image])}).record(0), STORED_SHORT_SIDE).copy()

    def holds(self, ids: Ids) -> NDArray[np.bool_]:
        """A packed project has only the images that it was taught since."""
        return np.array([image in self._homes for image in ids.tolist()], bool)

    def require(self, ids: Ids) -> None:
        for image in ids.tolist():
            self._home(image)

    def _home(self, image: int) -> tuple[str, Split]:
        if image not in self._homes:
            raise InputError(
                f"this needs images that {self._store.path} lacks. If the project was packed, do it in the project "
                "that it was packed from. If not, restore the store from a copy"
            )
        return self._homes[image]
