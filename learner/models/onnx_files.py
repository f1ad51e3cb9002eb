"""The ONNX forms of a backbone, which are made once and kept beside its file. Only making them loads torch."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...memory import InputError
from ...memory.files import lock, write_atomically
from ..inference.backbone_file import GRAPH, open_backbone
from ..inference.onnx_extractor import Graph
from ..inference.saved_model import FLOAT32_SUFFIX, INT8_SUFFIX


class Graphs(NamedTuple):
    """From `squares` to `features`. Few backbones lack `float32`, and only those that gain from it have `int8`."""

    float32: Graph | None
    int8: Graph | None = None


def graphs_of(backbone: Path) -> Graphs:
    """Those of a backbone's file. In a folder that can't be written to, each process makes them again."""
    with open_backbone(backbone) as (description, arrays):
        if description.kind == "onnx":
            return Graphs(arrays.get_tensor(GRAPH).tobytes())
    float32, int8 = backbone.with_suffix(FLOAT32_SUFFIX), backbone.with_suffix(INT8_SUFFIX)
    if not float32.exists():
        if not os.access(backbone.parent, os.W_OK):
            return Graphs(*_converted(_Content(backbone)))
        with lock(backbone):
            if not float32.exists():
                exact, quantised = _converted(_Content(backbone))
                if quantised:
                    write_atomically(int8, quantised)
                write_atomically(float32, exact or b"")  # last, and empty if it is not worth trying again
    return Graphs(float32 if float32.stat().st_size else None, int8 if int8.exists() else None)


def float32_graph(backbone: Path) -> bytes:
    """Raises InputError, with torch's reason, for a backbone that has none."""
    if graph := graphs_of(backbone).float32:
        return graph.read_bytes() if isinstance(graph, Path) else graph
    from .onnx_conversion import checked_graph
    from .pretrained import Pretrained

    return checked_graph(Pretrained.load(backbone))


class _Content:
    """A backbone's file as a key. Its name is a hash, so copies in other folders are equal."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def __hash__(self) -> int:
        return hash(self.file.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Content) and other.file.name == self.file.name


@lru_cache(2)
def _converted(backbone: _Content) -> tuple[bytes | None, bytes | None]:
    from .onnx_conversion import checked_graph, in_int8
    from .pretrained import Pretrained

    loaded = Pretrained.load(backbone.file)
    with suppress(InputError):  # torch then computes it
        graph = checked_graph(loaded)
        return graph, in_int8(graph, loaded.description.image_size)
    return None, None
