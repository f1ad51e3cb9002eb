"""A backbone's ONNX graph at work, on onnxruntime."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels
from ...memory.files import damaged

Graph = Path | bytes
ERRORS_ONLY = 3
MOST_THREADS_FOR_ONE = 4


class OnnxExtractor:
    """Infers from any number of threads.

    Each image is computed alone, on one core. So its result never depends on its company, which in int8 would set the
    scale of the rounding, and no core waits for another.
    """

    batch_size = 1

    def __init__(self, graph: Graph, precision: str, threads: int) -> None:
        self.place, self._graph, self._threads = f"the CPU in {precision}", graph, threads
        self._on_one_core = self._on_all_cores = _session(graph, 1)
        self._calls: list[None] = []  # one for each that is under way; appending and popping need no lock

    def hasten_lone_images(self) -> None:
        """From now on, an image that has the cores to itself uses several. That takes the backbone's memory again."""
        if self._threads > 1 and self._on_all_cores is self._on_one_core:
            self._on_all_cores = _session(self._graph, min(self._threads, MOST_THREADS_FOR_ONE))

    def __call__(self, pixels: Pixels) -> Floats:
        self._calls.append(None)
        try:
            if len(pixels) == 1:
                session = self._on_all_cores if len(self._calls) == 1 else self._on_one_core
                return np.array([_features(session, pixels[0])], np.float32)
            with ThreadPoolExecutor(self._threads) as workers:
                return np.array([*workers.map(partial(_features, self._on_one_core), pixels)], np.float32)
        finally:
            self._calls.pop()


def _features(session: Any, image: Pixels) -> Floats:
    return session.run(None, {"squares": image[None]})[0][0]


def _session(graph: Graph, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, ERRORS_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common class
        if isinstance(graph, bytes):
            raise
        raise damaged(graph, "delete the .onnx files in its folder, and AMU makes them again") from error
