"""Padded 3x3 convolutions with a quarter of the multiplications, by Winograd's transform (Lavin and Gray 2016).

In float32, direct convolutions already run near a processor's peak, so only less arithmetic is faster. A tile of
outputs is a product of polynomials, which is evaluated at a few points, multiplied there, and interpolated back.

Maps keep torch's order of axes, but lie in memory as (height, width, batch, channels): then every step is a plain
matrix product.
"""

from functools import cache
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

POINTS = (0, 1, -1, 2, -1 / 2, -2, 1 / 2, 4 / 3, -3 / 4)  # and infinity
LARGEST_TILE = 8  # rounding errors grow with it: here to about a tenth of bfloat16's
SIDES, LEAST_BATCH, LEAST_CHANNELS = range(3, 33), 32, 64  # elsewhere, the transforms cost more than they save


def pays(maps: Tensor) -> bool:
    """Whether `convolve` is faster than torch for this input."""
    if torch.compiler.is_compiling() or not maps.is_cpu or torch.is_autocast_enabled("cpu"):
        return False
    batch, _, height, width = maps.shape
    return maps.dtype == torch.float32 and height == width and width in SIDES and batch >= LEAST_BATCH


def convolve(maps: Tensor, kernel: Tensor, pool: bool, kept: dict[int, Tensor] | None = None) -> Tensor:
    """`conv2d(maps, kernel, padding=1)`, and with `pool`, the maximum of each 2x2 block of that.

    A kernel that never changes can keep its transforms in `kept`.
    """
    side = maps.shape[2] // 2 * 2 if pool else maps.shape[2]  # pooling drops an odd last row and column
    transforms, kept = _transforms(maps.shape[2], side), {} if kept is None else kept
    if (points := transforms.points) not in kept:
        # For each point, a matrix of outputs by inputs.
        filters = transforms.of_kernel @ kernel.detach().permute(2, 3, 0, 1).reshape(9, -1)
        kept[points] = filters.view(points**2, *kernel.shape[:2])
    result = _Convolution.apply(maps.permute(2, 3, 0, 1).contiguous(), kernel, kept[points], side)
    if pool:
        row_pairs = result.view(side // 2, 2, side, -1).permute(0, 3, 1, 2)  # as a channels-last batch
        result = functional.max_pool2d(row_pairs, 2).permute(0, 2, 3, 1).view(side // 2, side // 2, len(maps), -1)
    return result.permute(2, 3, 0, 1)


def normalise(norm: nn.BatchNorm2d, maps: Tensor) -> Tensor:
    """`norm(maps)` for a result of `convolve`. It treats all axes but the channels alike, so no copy is needed."""
    return norm(maps.permute(2, 1, 3, 0)).permute(3, 1, 0, 2)


class _Strip(NamedTuple):
    """One row of tiles: the rows that it reads and writes, and the transforms along them."""

    read: slice
    into: Tensor
    written: slice
    back: Tensor


class _Transforms(NamedTuple):
    """`into` and `back` transform all the tiles of a row at once. A tile has `points` squared products."""

    points: int
    into: Tensor
    back: Tensor
    of_kernel: Tensor
    strips: list[_Strip]


@cache
@torch.inference_mode(False)
def _transforms(side_in: int, side_out: int) -> _Transforms:
    tiles = ceil(side_out / LARGEST_TILE)
    tile = ceil(side_out / tiles)
    points = tile + 2

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(np.array(POINTS[: points - 1]), count, increasing=True), np.eye(count)[-1]])

    def matrix(array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32).contiguous()

    into, back = np.zeros((points, tiles, tiles * tile + 2)), np.zeros((tiles * tile, points, tiles))
    for at in range(tiles):
        into[:, at, at * tile : at * tile + points] = np.linalg.inv(powers(points)).T
        back[at * tile : (at + 1) * tile, :, at] = powers(tile).T
    into, back = into[:, :, 1 : side_in + 1], back[:side_out]  # without the padding, which is zero
    strips = []
    for at in range(tiles):
        read, written = slice(max(0, at * tile - 1), (at + 1) * tile + 1), slice(at * tile, (at + 1) * tile)
        strips.append(_Strip(read, matrix(into[:, at, read]), written, matrix(back[written, :, at])))
    of_kernel = matrix(np.kron(powers(3), powers(3)))
    return _Transforms(points, matrix(into.reshape(-1, side_in)), matrix(back.reshape(side_out, -1)), of_kernel, strips)


class _Convolution(torch.autograd.Function):
    """On maps of shape (height, width, batch, channels). Strip by strip, its intermediate values stay in the cache."""

    @staticmethod
    def forward(context: Any, maps: Tensor, kernel: Tensor, filters: Tensor, side: int) -> Tensor:
        points, into, back, _, strips = _transforms(len(maps), side)
        result, transformed = maps.new_empty(side, side, maps.shape[2], len(kernel)), []
        for strip in strips:
            rows = (strip.into @ maps[strip.read].flatten(1)).view(points, len(maps), -1)
            tiles = (into @ rows).view(points**2, -1, maps.shape[3])
            products = (tiles @ filters.mT).view(points, back.shape[1], -1)
            torch.mm(strip.back, (back @ products).flatten(1), out=result[strip.written].flatten(1))
            if context.needs_input_grad[1]:
                transformed.append(tiles)
        if any(context.needs_input_grad):
            context.save_for_backward(maps, kernel, filters, *transformed)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        maps, kernel, filters, *transformed = context.saved_tensors
        if torch.is_grad_enabled():
            return *_differentiable_gradients(maps, kernel, gradient), None, None
        points, into, back, of_kernel, strips = _transforms(len(maps), len(gradient))
        gradient = gradient.contiguous()
        of_maps = torch.zeros_like(maps) if context.needs_input_grad[0] else None
        of_filters = torch.empty_like(filters) if transformed else None
        for at, strip in enumerate(strips):
            rows = (strip.back.T @ gradient[strip.written].flatten(1)).view(points, len(gradient), -1)
            products = (back.T @ rows).view(points**2, -1, len(kernel))
            if of_filters is not None:
                of_filters.baddbmm_(products.mT, transformed[at], beta=1 if at else 0)
            if of_maps is not None:
                rows = into.T @ (products @ filters).view(points, len(into), -1)
                of_maps[strip.read].flatten(1).addmm_(strip.into.T, rows.flatten(1))
        if of_filters is None:
            return of_maps, None, None, None
        of_weights = (of_kernel.T @ of_filters.flatten(1)).view(3, 3, *kernel.shape[:2])
        return of_maps, of_weights.permute(2, 3, 0, 1), None, None


def _differentiable_gradients(maps: Tensor, kernel: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """By torch's own convolutions, for a method that needs second derivatives."""
    dropped = len(maps) - len(gradient)
    maps, gradient = maps.permute(2, 3, 0, 1), functional.pad(gradient.permute(2, 3, 0, 1), (0, dropped, 0, dropped))
    of_maps = functional.conv_transpose2d(gradient, kernel, padding=1)
    return of_maps.permute(2, 3, 0, 1), conv2d_weight(maps, kernel.shape, gradient, padding=1)
