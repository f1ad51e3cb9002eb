"""`decoding.upright`'s and `decoding.square`'s resizing as an ONNX graph, to the last bit. This loads ONNX Script.

ONNX's own Resize rounds its weights in another way than Pillow, which moves a confidence by more than we promise.
"""

# mypy: ignore-errors
# ONNX Script reads these functions as a language of its own, in which shapes are annotations.

import onnx.inliner
from onnxscript import DOUBLE, UINT8, script
from onnxscript import opset18 as op

from ...memory.decoding import STORED_SHORT_SIDE, Preparation

FIXED_POINT = float(1 << 22)  # Pillow's weights are whole multiples of one over this


@script()
def resample(pixels, start, end, count):
    """The last axis, from `start` to `end`, as `count` pixels, by Pillow's bicubic filter."""
    length = op.CastLike(op.Shape(pixels)[-1], count)
    step = (end - start) / count
    centres = start + (op.Range(op.CastLike(0, count), count, op.CastLike(1, count)) + 0.5) * step
    sources = op.Unsqueeze(op.Range(op.CastLike(0, count), length, op.CastLike(1, count)), [1])
    apart = op.Abs((sources - centres + 0.5) / op.Max(step, op.CastLike(1, count)))
    near = (1.5 * apart - 2.5) * apart * apart + 1.0
    far = (((apart - 5.0) * apart + 8.0) * apart - 4.0) * -0.5
    weights = near * op.CastLike(apart < 1.0, count) + far * op.CastLike((apart >= 1.0) & (apart < 2.0), count)
    weights = weights / op.ReduceSum(weights, [0]) * FIXED_POINT
    weights = op.Sign(weights) * op.Floor(op.Abs(weights) + 0.5)
    return op.Clip(op.Floor(pixels @ weights / FIXED_POINT + 0.5), op.CastLike(0, count), op.CastLike(255, count))


@script()
def resize(pixels, left, top, right, bottom, width, height):
    """A box of channels-first images. Like Pillow, it rounds to bytes between the two directions."""
    across = op.Transpose(resample(pixels, left, right, width), perm=[0, 1, 3, 2])
    return op.Transpose(resample(across, top, bottom, height), perm=[0, 1, 3, 2])


def resizing(preparation: Preparation) -> onnx.ModelProto:
    """A graph from `images` of any one size to the model's `squares`."""
    size, cropped = preparation.size, float(preparation.framing == "crop")

    @script()
    def prepare(images: UINT8["batch", "height", "width", 3]) -> UINT8["batch", size, size, 3]:  # noqa: F821
        pixels = op.Cast(op.Transpose(images, perm=[0, 3, 1, 2]), to=DOUBLE.dtype)
        height = op.CastLike(op.Shape(images)[1], pixels)
        width = op.CastLike(op.Shape(images)[2], pixels)
        zero = op.CastLike(0, pixels)
        short = op.Min(width, height)
        stored_short = op.Min(short, op.CastLike(STORED_SHORT_SIDE, pixels))
        stored_width = op.Round(width / short * stored_short)
        stored_height = op.Round(height / short * stored_short)
        stored = resize(pixels, zero, zero, width, height, stored_width, stored_height)

        left = (stored_width - stored_short) * 0.5 * cropped
        top = (stored_height - stored_short) * 0.5 * cropped
        side = op.CastLike(size, pixels)
        square = resize(stored, left, top, stored_width - left, stored_height - top, side, side)
        squares = op.Cast(op.Transpose(square, perm=[0, 2, 3, 1]), to=UINT8.dtype)
        return squares

    return onnx.inliner.inline_local_functions(prepare.to_model_proto())
