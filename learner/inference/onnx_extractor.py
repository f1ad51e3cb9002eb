"""A backbone's ONNX graph at work, on onnxruntime."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels
from ...memory.files import damaged

Graph = Path | bytes
ERRORS_ONLY = 3


class OnnxExtractor:
    """Infers from any number of threads.

    Each image is computed alone, on one core. So its result never depends on its company, which in int8 would set the
    scale of the rounding, and no core waits for another.
    """

    batch_size = 1

    def __init__(self, graph: Graph, precision: str, threads: int) -> None:
        import onnxruntime

        self.place, self._threads = f"the CPU in {precision}", threads
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, ERRORS_ONLY
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common class
            if isinstance(graph, bytes):
                raise
            raise damaged(graph, "delete the .onnx files in its folder, and AMU makes them again") from error

    def __call__(self, pixels: Pixels) -> Floats:
        if len(pixels) == 1:
            return self._features(pixels[0])[None].astype(np.float32)
        with ThreadPoolExecutor(self._threads) as workers:
            return np.array([*workers.map(self._features, pixels)], np.float32)

    def _features(self, image: Pixels) -> Floats:
        return self._session.run(None, {"squares": image[None]})[0][0]
