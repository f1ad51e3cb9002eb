"""Training steps as CUDA graphs. With small images, starting a step's kernels takes longer than running them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

StepFunction = Callable[..., Tensor]


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class GraphedStep:
    """Stands in for `step(new, *tensors)`, whose kernels must depend only on `new` and on the shapes.

    A shape's first step is an ordinary one, as it sets up cuDNN and the optimiser. The second is recorded, and from
    then on replayed. The loss that is returned holds only until the next call.
    """

    def __init__(self, step: StepFunction) -> None:
        self._step = step
        self._seen: set[object] = set()
        self._recordings: dict[object, _Recording] = {}
        self._pool = torch.cuda.graph_pool_handle()  # one step runs at a time, so all can use the same memory

    def __call__(self, new: int, *tensors: Tensor) -> Tensor:
        key = new, *(tensor.shape for tensor in tensors)
        if key not in self._seen:
            self._seen.add(key)
            return self._warm_up(new, tensors)
        if key not in self._recordings:
            self._recordings[key] = self._record(new, [tensor.clone() for tensor in tensors])
        recording = self._recordings[key]
        for place, tensor in zip(recording.inputs, tensors, strict=True):
            place.copy_(tensor)
        recording.graph.replay()
        return recording.loss

    def _warm_up(self, new: int, tensors: tuple[Tensor, ...]) -> Tensor:
        """On the stream that will record, as cuBLAS sets up each stream by itself."""
        own, stream = torch.cuda.current_stream(), _recording_stream()
        stream.wait_stream(own)
        with torch.cuda.stream(stream):
            loss = self._step(new, *tensors)
        own.wait_stream(stream)
        return loss

    def _record(self, new: int, inputs: list[Tensor]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, _recording_stream(), capture_error_mode="thread_local"):
            loss = self._step(new, *inputs)
        return _Recording(graph, inputs, loss)


@cache
def _recording_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
