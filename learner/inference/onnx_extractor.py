"""A backbone's ONNX graph at work, on onnxruntime."""

import numpy as np
import onnxruntime

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels


class OnnxExtractor:
    """Infers from any number of threads, one image at a time, so no image's result depends on its company."""

    batch_size = 1

    def __init__(self, graph: bytes, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __call__(self, pixels: Pixels) -> Floats:
        return np.array([self._session.run(None, {"squares": image[None]})[0][0] for image in pixels], np.float32)
