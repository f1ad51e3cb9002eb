"""A project's model as one ONNX file."""

import json
import logging
import warnings
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from ...memory import InputError
from ...memory.decoding import Preparation
from ..models.pretrained import Pretrained
from ..project.fitting import Classifier
from ..training.batches import as_input


class Whole(nn.Module):
    """From bytes to probabilities, with the normalisation inside."""

    def __init__(self, backbone: Pretrained, classifier: Classifier) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.ParameterDict({name: torch.tensor(array) for name, array in vars(classifier).items()})

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features, head = self.backbone(as_input(images, torch.float32)), self.head
        logits = features @ head["weights"].T + head["offsets"]
        distance = (features @ head["precision"] * features).sum(1) / 2 - logits.amax(1)
        return logits.softmax(1), distance > head["reach"]


def as_onnx(backbone: Pretrained, preparation: Preparation, classifier: Classifier, labels: list[str]) -> bytes:
    if not find_spec("onnxscript"):
        raise InputError("exporting needs ONNX Script: pip install onnxscript")
    import onnx

    from .onnx_resizing import resizing

    size = preparation.size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # of torch's own internals
        program = torch.onnx.export(
            Whole(backbone, classifier).eval().requires_grad_(False),
            (torch.zeros(2, size, size, 3, dtype=torch.uint8),),
            input_names=["squares"],
            output_names=["probabilities", "unfamiliar"],
            dynamic_shapes=({0: "batch"},),
            opset_version=18,
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    model, first = program.model_proto, onnx.compose.add_prefix(resizing(preparation), "resize/", rename_inputs=False)
    first.ir_version = model.ir_version
    whole = onnx.compose.merge_models(first, model, [(first.graph.output[0].name, "squares")])
    onnx.helper.set_model_props(whole, {"labels": json.dumps(labels), "images": "RGB bytes, upright, of any size"})
    return whole.SerializeToString()
