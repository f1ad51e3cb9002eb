"""Where a saved model computes: on a CPU by onnxruntime, without loading torch, and on a GPU by torch."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels
from ..host import allowed_cores, may_have_gpu
from ..inference.backbone_file import describe
from ..inference.onnx_extractor import OnnxExtractor
from ..inference.predictor import Extractor
from .onnx_files import graphs_of

if TYPE_CHECKING:
    from .hardware import Hardware

_loading = threading.Lock()


class Engine:
    """`exact` is for float32 throughout, on fully decoded images. `tell` hears of a GPU that can't be used."""

    def __init__(self, device: str, threads: int | None, exact: bool, tell: Callable[[str], None]) -> None:
        self.threads, self.exact = threads or allowed_cores(), exact
        self._device, self._own_threads, self._tell = device, threads, tell
        self._extractors: dict[tuple[Path, bool], Extractor] = {}
        wants_gpu = device == "cuda" or (device == "auto" and may_have_gpu())
        self._on_gpu = wants_gpu and self.hardware.device.type == "cuda"

    @cached_property
    def hardware(self) -> "Hardware":
        """What torch computes on. This loads torch."""
        from .hardware import Hardware

        found = Hardware.find(self._device)
        if found.warning:
            self._tell(found.warning)
        return found.in_float32() if self.exact else found

    def computing(self) -> AbstractContextManager[None]:
        """torch's settings for a call. The process may be someone's server, so they are put back afterwards."""
        from .hardware import borrowed_settings

        return borrowed_settings(self._own_threads, without_tf32=self.exact and self._on_gpu)

    def extractor(self, file: Path, int8: bool = False) -> Extractor:
        """For a backbone's file. With `int8`, a CPU may compute in that format.

        Two are kept: one to predict with, while a teach fills in the features of its successor.
        """
        with _loading:
            extractor = self._extractors.pop((file, int8), None) or self._load(file, int8)
            self._extractors = dict([*self._extractors.items()][-1:]) | {(file, int8): extractor}
            return extractor

    def _load(self, file: Path, int8: bool) -> Extractor:
        if not self._on_gpu or describe(file).kind == "onnx":
            graphs = graphs_of(file)
            if int8 and graphs.int8 and not self.exact:
                return OnnxExtractor(graphs.int8, "int8", self.threads)
            if graphs.float32:
                return OnnxExtractor(graphs.float32, "float32", self.threads)
        return _TorchExtractor(file, self)


class _TorchExtractor:
    """For a GPU, and for a backbone that has no ONNX form."""

    def __init__(self, file: Path, engine: Engine) -> None:
        from .extractor import PretrainedExtractor
        from .pretrained import Pretrained

        self._computing, self.place = engine.computing, engine.hardware.name
        with self._computing():
            self._extractor = PretrainedExtractor(Pretrained.load(file), engine.hardware)
        self.batch_size = self._extractor.batch_size

    def __call__(self, pixels: Pixels) -> Floats:
        with self._computing():
            return self._extractor(pixels)
