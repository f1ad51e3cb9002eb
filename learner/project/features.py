"""Each image's features under one backbone, computed once and kept in files that are only added."""

import secrets
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ...memory.files import write_atomically
from ...memory.records import Ids
from ..discriminant import Floats

IMAGES_PER_FILE = 2048


class KeptFeatures:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rows: dict[int, Floats] = {}
        self._ids: dict[Path, list[int]] = {}
        for file in folder.glob("*.safetensors"):
            try:
                arrays = safetensors.numpy.load_file(file)
                self._hold(file, arrays["ids"], arrays["features"])
            except SafetensorError:  # they can be computed again
                file.unlink()

    def lacking(self, ids: Ids) -> Ids:
        return ids[[image not in self._rows for image in ids.tolist()]]

    def add(self, ids: Ids, compute: Callable[[Ids], Floats]) -> None:
        for start in range(0, len(ids), IMAGES_PER_FILE):
            part = ids[start : start + IMAGES_PER_FILE]
            self._write(part, compute(part))

    def of(self, ids: Ids) -> Floats:
        return np.array([self._rows[image] for image in ids.tolist()])

    def retain(self, ids: Ids) -> None:
        """Write anew each file that has others."""
        wanted = set(ids.tolist())
        spoiled = [f for f in self._folder.iterdir() if f not in self._ids or not wanted.issuperset(self._ids[f])]
        rescued = {image for file in spoiled for image in self._ids.get(file, []) if image in wanted}
        self.add(np.array(sorted(rescued), np.int64), self.of)
        for file in spoiled:
            file.unlink()

    def _write(self, ids: Ids, features: Floats) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        content = safetensors.numpy.save({"ids": ids, "features": features})
        write_atomically(file := self._folder / f"{secrets.token_hex(8)}.safetensors", content)
        self._hold(file, ids, features)

    def _hold(self, file: Path, ids: Ids, features: Floats) -> None:
        self._ids[file] = ids.tolist()
        self._rows.update(zip(self._ids[file], features, strict=True))
