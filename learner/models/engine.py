"""Where a saved model computes: the device, the threads, and the extractor for a backbone's file."""

import threading
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from ..inference.backbone_file import GRAPH, describe, open_backbone
from ..inference.predictor import Extractor
from .extractor import PretrainedExtractor
from .hardware import Hardware, borrowed_settings
from .pretrained import Pretrained

_loading = threading.Lock()


class Engine:
    """`exact` is for float32 throughout, on fully decoded images."""

    def __init__(self, device: str, threads: int | None, exact: bool) -> None:
        self.threads, self.exact, found = threads or torch.get_num_threads(), exact, Hardware.find(device)
        self.hardware = Hardware(found.device, torch.float32) if exact else found
        self._own_threads = threads
        self._extractors: dict[Path, Extractor] = {}

    def computing(self) -> AbstractContextManager[None]:
        """torch's settings for a call. The process may be someone's server, so they are put back afterwards."""
        return borrowed_settings(self._own_threads, without_tf32=self.exact and self.hardware.device.type == "cuda")

    def extractor(self, file: Path) -> Extractor:
        """Two are kept: one to predict with, while a teach fills in the features of its successor."""
        with _loading:
            extractor = self._extractors.pop(file, None) or self._load(file)
            self._extractors = dict([*self._extractors.items()][-1:]) | {file: extractor}
            return extractor

    def _load(self, file: Path) -> Extractor:
        if describe(file).kind == "onnx":
            from ..inference.onnx_extractor import OnnxExtractor

            return OnnxExtractor(onnx_graph(file), self.threads)
        return PretrainedExtractor(Pretrained.load(file), self.hardware)


def onnx_graph(file: Path) -> bytes:
    """The backbone in float32, from `squares` to `features`."""
    with open_backbone(file) as (description, arrays):
        if description.kind == "onnx":
            return arrays.get_tensor(GRAPH).tobytes()
    from .onnx_conversion import to_onnx

    return to_onnx(Pretrained.load(file), description.image_size)
