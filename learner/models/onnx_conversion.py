"""A backbone as an ONNX graph, from `squares` of bytes to `features`."""

import logging
import warnings

import torch
from torch import Tensor, nn

from ...memory import InputError
from .inputs import as_input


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
