"""SmoothQuant (Xiao et al. 2023): before rounding to 8 bits, even out the channels that enter a linear layer.

One step size serves all channels, so a few large ones would leave the others few levels. Dividing a channel in the
normalisation before the layer, and multiplying the layer's weights for it, changes nothing else and costs nothing.
"""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import NodeProto, helper, numpy_helper

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels

FLOOR = 1e-5  # for channels that are never used


def smooth(model: onnx.ModelProto, photos: Pixels) -> None:
    """Change `model` in place, by how large each channel gets on these photos."""
    weights = {each.name: each for each in model.graph.initializer}
    uses = Counter(name for node in model.graph.node for name in node.input)
    uses.update(output.name for output in model.graph.output)
    norms = {node.output[0]: node for node in model.graph.node if node.op_type == "LayerNormalization"}
    pairs = [
        (norm, layer)
        for layer in model.graph.node
        if layer.op_type == "MatMul"
        and (norm := norms.get(layer.input[0]))
        and uses[layer.input[0]] == 1
        and all(name in weights and uses[name] == 1 for name in (*norm.input[1:], layer.input[1]))
    ]

    def multiply(name: str, factors: Floats) -> None:
        product = numpy_helper.to_array(weights[name]) * factors
        weights[name].CopyFrom(numpy_helper.from_array(product.astype(np.float32), name))

    for (norm, layer), largest_inputs in zip(pairs, _largest(model, [norm for norm, _ in pairs], photos), strict=True):
        sizes = np.abs(numpy_helper.to_array(weights[layer.input[1]]))
        largest_weights = (sizes / (sizes.max(0) + FLOOR)).max(1)  # each output has a step size of its own
        factors = np.sqrt((largest_inputs + FLOOR) / (largest_weights + FLOOR))
        multiply(layer.input[1], factors[:, None])
        for name in norm.input[1:]:
            multiply(name, 1 / factors)


def _largest(model: onnx.ModelProto, nodes: list[NodeProto], photos: Pixels) -> list[Floats]:
    """The largest size of each channel that each node puts out."""
    if not (names := [node.output[0] for node in nodes]):
        return []
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    del model.graph.output[-len(names) :]
    return [np.abs(values).reshape(-1, values.shape[-1]).max(0) for values in session.run(names, {"squares": photos})]
