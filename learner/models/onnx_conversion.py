"""A backbone as an ONNX graph, from `squares` of bytes to `features`."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...memory import InputError
from ..inference.backbone_file import BackboneDescription
from .inputs import as_input
from .pretrained import Pretrained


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
    return to_onnx(Pretrained(module.eval(), description), description.image_size)
