"""A saved model as one ONNX file: its resizing, its backbone and its classifier."""

import json

import numpy as np
import onnx

from .onnx_resizing import resizing
from .predictor import BLANK_SPREAD
from .saved_model import SavedModel, Thresholds

# `Classifier.judge`, `is_blank` and `Thresholds.is_unsure`, for a batch.
HEAD = """
<ir_version: 10, opset_import: ["" : 18]>
head (float[batch, width] features, uint8[batch, side, side, 3] squares)
    => (float[batch, classes] probabilities, bool[batch] unfamiliar, bool[batch] unsure) {
    logits = Gemm <transB = 1> (features, weights, offsets)
    probabilities = Softmax <axis = 1> (logits)
    turned = MatMul (features, precision)
    products = Mul (turned, features)
    length = ReduceSum <keepdims = 0> (products, last_axis)
    half_length = Mul (length, half)
    largest = ReduceMax <keepdims = 0> (logits, last_axis)
    novelty = Sub (half_length, largest)
    novel = Greater (novelty, novelty_threshold)

    pixels = Cast <to = 1> (squares)
    colour = ReduceMean (pixels, pixel_axes)
    apart = Sub (pixels, colour)
    squared = Mul (apart, apart)
    variances = ReduceMean <keepdims = 0> (squared, pixel_axes)
    variance = ReduceMax <keepdims = 0> (variances, last_axis)
    blank = Less (variance, blank_variance)
    unfamiliar = Or (novel, blank)

    label = ArgMax <axis = 1, keepdims = 0> (logits)
    is_guarded = Gather (guarded, label)
    confidence = ReduceMax <keepdims = 0> (probabilities, last_axis)
    doubtful = LessOrEqual (confidence, least_confidence)
    either = Or (doubtful, unfamiliar)
    unsure = And (is_guarded, either)
}
"""


def as_onnx(model: SavedModel, backbone: bytes) -> bytes:
    """`backbone` is the graph from the model's `squares` to its `features`."""
    first = onnx.compose.add_prefix(resizing(model.description.preparation), "resize/", rename_inputs=False)
    middle, head = onnx.compose.add_prefix(onnx.load_from_string(backbone), "backbone/"), _head(model)
    first.ir_version = head.ir_version = middle.ir_version
    squares, features = first.graph.output[0], middle.graph.output[0]
    whole = onnx.compose.merge_models(first, middle, [(squares.name, middle.graph.input[0].name)])
    whole.graph.output.append(squares)
    whole = onnx.compose.merge_models(whole, head, [(features.name, "features"), (squares.name, "squares")])
    labels = json.dumps(model.description.classes)
    onnx.helper.set_model_props(whole, {"labels": labels, "images": "RGB bytes, upright, of any size"})
    return whole.SerializeToString()


def _head(model: SavedModel) -> onnx.ModelProto:
    """Without an operating point, it has no output `unsure`."""
    head, classes = onnx.parser.parse_model(HEAD), model.description.classes
    thresholds = model.description.thresholds or Thresholds(confidence=0)
    arrays = vars(model.classifier) | {
        "last_axis": np.array([1]),
        "pixel_axes": np.array([1, 2]),
        "half": np.array(0.5, np.float32),
        "blank_variance": np.array(BLANK_SPREAD**2, np.float32),
        "guarded": np.array([thresholds.only_for in (None, name) for name in classes]),
        "least_confidence": np.array(thresholds.confidence, np.float32),
    }
    head.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    head.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(classes)
    if not model.description.thresholds:
        head.graph.output.pop()
    return head
