"""A saved model as one ONNX file: its resizing, its backbone and its classifier."""

import json

import numpy as np
import onnx

from .classifier import Classifier
from .onnx_resizing import resizing
from .saved_model import SavedModel

# `Classifier.judge`, for a batch.
HEAD = """
<ir_version: 10, opset_import: ["" : 18]>
head (float[batch, width] features) => (float[batch, classes] probabilities, bool[batch] unfamiliar) {
    logits = Gemm <transB = 1> (features, weights, offsets)
    probabilities = Softmax <axis = 1> (logits)
    turned = MatMul (features, precision)
    products = Mul (turned, features)
    length = ReduceSum <keepdims = 0> (products, last_axis)
    half_length = Mul (length, half)
    largest = ReduceMax <keepdims = 0> (logits, last_axis)
    novelty = Sub (half_length, largest)
    unfamiliar = Greater (novelty, novelty_threshold)
}
"""


def as_onnx(model: SavedModel, backbone: bytes) -> bytes:
    """`backbone` is the graph from the model's `squares` to its `features`."""
    whole = onnx.compose.add_prefix(resizing(model.description.preparation), "resize/", rename_inputs=False)
    middle = onnx.compose.add_prefix(onnx.load_from_string(backbone), "backbone/")
    for part in middle, _head(model.classifier):
        whole.ir_version = part.ir_version = middle.ir_version
        whole = onnx.compose.merge_models(whole, part, [(whole.graph.output[0].name, part.graph.input[0].name)])
    labels = json.dumps(model.description.classes)
    onnx.helper.set_model_props(whole, {"labels": labels, "images": "RGB bytes, upright, of any size"})
    return whole.SerializeToString()


def _head(classifier: Classifier) -> onnx.ModelProto:
    head = onnx.parser.parse_model(HEAD)
    arrays = vars(classifier) | {"last_axis": np.array([1]), "half": np.array(0.5, np.float32)}
    head.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    head.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(classifier.weights)
    return head
