"""Each image's features under one backbone, computed once and kept in files that are only added."""

import secrets
from collections.abc import Iterable
from pathlib import Path
from time import monotonic

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ...evaluation.metrics import Floats
from ...memory.files import named_like, remove_own, write_atomically
from ...memory.records import Ids

FILE_NAME = r"[0-9a-f]{16}\.safetensors"
IMAGES_PER_FILE = 2048
SECONDS_PER_FILE = 10  # a teach that is killed loses no more


class FeatureCache:
    def __init__(self, folder: Path, read_only: bool = False) -> None:
        """Whoever lacks the project's lock must say `read_only`."""
        self._folder = folder
        self._rows: dict[int, Floats] = {}
        self._ids: dict[Path, list[int]] = {}
        for file in named_like(folder, FILE_NAME):
            try:
                arrays = safetensors.numpy.load_file(file)
                self._hold(file, arrays["ids"], arrays["features"])
            except SafetensorError:  # they can be computed again
                if not read_only:
                    file.unlink()

    def lacking(self, ids: Ids) -> Ids:
        return ids[[image not in self._rows for image in ids.tolist()]]

    def add(self, parts: Iterable[tuple[Ids, Floats]]) -> None:
        """Keep ids and their features as they are computed, also if that is interrupted."""
        waiting, written = [], monotonic()
        try:
            for part in parts:
                waiting.append(part)
                if sum(len(ids) for ids, _ in waiting) >= IMAGES_PER_FILE or monotonic() - written > SECONDS_PER_FILE:
                    self._write(waiting)
                    waiting, written = [], monotonic()
        finally:
            if waiting:
                self._write(waiting)

    def of(self, ids: Ids) -> Floats:
        return np.array([self._rows[image] for image in ids.tolist()])

    def retain(self, ids: Ids) -> None:
        """Write anew each file that has others."""
        wanted = set(ids.tolist())
        spoiled = [file for file, held in self._ids.items() if not wanted.issuperset(held)]
        rescued = [np.array([image for image in self._ids[file] if image in wanted], np.int64) for file in spoiled]
        self.add((part, self.of(part)) for part in rescued if len(part))
        remove_own(spoiled)

    def _write(self, parts: list[tuple[Ids, Floats]]) -> None:
        ids, features = map(np.concatenate, zip(*parts, strict=True))
        self._folder.mkdir(parents=True, exist_ok=True)
        content = safetensors.numpy.save({"ids": ids, "features": features})
        write_atomically(file := self._folder / f"{secrets.token_hex(8)}.safetensors", content)
        self._hold(file, ids, features)

    def _hold(self, file: Path, ids: Ids, features: Floats) -> None:
        self._ids[file] = ids.tolist()
        self._rows.update(zip(self._ids[file], features, strict=True))
