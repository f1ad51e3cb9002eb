"""A backbone as an ONNX graph, from `squares` of bytes to `features`, in float32 and in int8."""

import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from ...evaluation.metrics import Floats
from ...memory import InputError
from ...memory.decoding import Pixels, square
from ..inference.backbone_file import BackboneDescription
from ..inference.onnx_extractor import OnnxExtractor
from .inputs import as_input
from .onnx_smoothing import smooth
from .pretrained import Pretrained

LEAST_QUANTISED_WEIGHTS = 1_000_000
# Cosines between the features of trial photos, as two forms of a backbone give them.
LEAST_FLOAT32_COSINE, LEAST_INT8_COSINE = 0.9999, 0.99


class _FromBytes(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, squares: Tensor) -> Tensor:
        return self.backbone(as_input(squares, torch.float32))


def to_onnx(backbone: nn.Module, image_size: int) -> bytes:
    """`backbone` is on the CPU, in float32."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # of torch's own internals
            program = torch.onnx.export(
                _FromBytes(backbone).eval().requires_grad_(False),
                (torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8),),
                input_names=["squares"],
                output_names=["features"],
                dynamic_shapes=({0: "batch"},),
                opset_version=18,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"torch can't convert the backbone to ONNX: {reason}") from error
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto.SerializeToString()


def own_backbone_as_onnx(
    module: nn.Module, weights: Mapping[str, NDArray[Any]], description: BackboneDescription
) -> bytes:
    """A user's own backbone with these weights, so that a saved model needs none of their code."""
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return checked_graph(Pretrained(module.eval(), description))


def checked_graph(backbone: Pretrained) -> bytes:
    """Raises InputError unless onnxruntime computes what torch does."""
    photos = _trial_photos(backbone.description.image_size)[:2]
    try:
        graph = to_onnx(backbone, backbone.description.image_size)
        found = OnnxExtractor(graph, "float32", 1)(photos)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # such as protobuf's at 2 GB, and onnxruntime's for an operator that it lacks
        raise InputError(f"the backbone has no ONNX form: {error}") from error
    with torch.inference_mode():
        expected = _FromBytes(backbone)(torch.from_numpy(photos)).numpy()
    if not _cosines(found, expected).min() >= LEAST_FLOAT32_COSINE:
        raise InputError("the backbone's ONNX form gives other features")
    return graph


def in_int8(graph: bytes, image_size: int) -> bytes | None:
    """With its linear layers in int8. None if it has too few of them to gain, or if its features move too far."""
    model = onnx.load_from_string(graph)
    weights = {each.name: int(np.prod(each.dims)) for each in model.graph.initializer}
    products = [node for node in model.graph.node if node.op_type == "MatMul"]
    if sum(weights.get(node.input[1], 0) for node in products) < LEAST_QUANTISED_WEIGHTS:
        return None
    from onnxruntime.quantization import quantize_dynamic

    del model.graph.value_info[:]  # it infers them again, and transposes some weights first
    photos, threads = _trial_photos(image_size), torch.get_num_threads()
    smooth(model, photos)
    with tempfile.TemporaryDirectory() as folder, _without_logging():
        file = Path(folder, "int8.onnx")
        # With all 8 bits, sums can overflow on processors without VNNI.
        quantize_dynamic(model, file, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
        quantised = file.read_bytes()
    found, expected = (OnnxExtractor(each, "", threads)(photos) for each in (quantised, graph))
    return quantised if _cosines(found, expected).mean() >= LEAST_INT8_COSINE else None


@contextmanager
def _without_logging() -> Iterator[None]:
    """The quantiser gives advice through the root logger, which that would also configure."""
    root, silent = logging.getLogger(), logging.NullHandler()
    root.addHandler(silent)
    try:
        yield
    finally:
        root.removeHandler(silent)


def _trial_photos(size: int) -> Pixels:
    """The two photos that come with scikit-learn, whole and in halves."""
    from sklearn.datasets import load_sample_images

    parts = [part for photo in load_sample_images().images for part in (photo, *np.array_split(photo, 2, axis=1))]
    return np.stack([square(Image.fromarray(part), size, "whole") for part in parts])


def _cosines(some: Floats, others: Floats) -> Floats:
    return (some * others).sum(1) / (np.linalg.norm(some, axis=1) * np.linalg.norm(others, axis=1) + 1e-30)
