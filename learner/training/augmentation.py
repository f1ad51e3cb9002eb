"""Stronger augmentation, on whole batches. The host makes the random choices, and the device does the work."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil, floor, sqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional

from ...memory.decoding import Pixels
from ...memory.packed_pixels import PackedPixels
from ...memory.records import decode
from ...memory.samples import explaining_damage
from ..inference.backbone_file import PIXEL_MEAN
from ..models.hardware import Hardware

LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Distortion:
    """`colour` and `cutout` are the settings of those names."""

    colour: float = 0.0
    cutout: float = 0.0

    def __call__(self, pixels: Tensor, random: Generator, hardware: Hardware) -> Tensor:
        """`pixels` has the shape (count, side, side, 3), and values from 0 to 255."""
        count, side = pixels.shape[:2]
        if self.colour:
            factors = 1 + self.colour * (2 * torch.rand(3, count, 1, 1, 1, generator=random) - 1)
            pixels = change_colours(pixels, *hardware.upload(factors))
        if length := round(self.cutout * side):  # DeVries and Taylor 2017: the square may reach over the edge
            offsets = torch.arange(side) - (torch.randint(side, (2, count, 1), generator=random) - length // 2)
            rows, columns = hardware.upload((offsets >= 0) & (offsets < length))
            pixels = pixels.masked_fill(rows[:, :, None, None] & columns[:, None, :, None], round(PIXEL_MEAN))
        return pixels


def change_colours(pixels: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """As torchvision's functions of those names would, in that order, but with other factors for each image."""
    pixels = (pixels * brightness).clamp_(0, 255)
    pixels = torch.lerp(_grey(pixels).mean((1, 2), keepdim=True), pixels, contrast).clamp_(0, 255)
    return torch.lerp(_grey(pixels), pixels, saturation).clamp_(0, 255)


def _grey(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, dim=3)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def random_boxes(count: int, least_area: float, random: Generator) -> Tensor:
    """Rows of left, top, right and bottom, from 0 to 1. A box's shape is within 4:3 of its image's own."""
    area, shape, across, down = torch.rand(4, count, generator=random, dtype=torch.float64)
    area, ratio = least_area + (1 - least_area) * area, (4 / 3) ** (2 * shape - 1)
    ratio = ratio.clamp(area, 1 / area)  # so that it fits
    width, height = (area * ratio).sqrt(), (area / ratio).sqrt()
    left, top = across * (1 - width), down * (1 - height)
    return torch.stack([left, top, left + width, top + height], 1).clamp(0, 1)


def resized_crops(pixels: PackedPixels, boxes: Tensor) -> Pixels:
    """A part of each stored image, as a square. `boxes` are as from `random_boxes`."""
    side = pixels.side
    squares = torch.empty((len(pixels), side, side, 3), dtype=torch.uint8)

    def fill(position: int, box: list[float]) -> None:
        left, top, right, bottom = box
        image = decode(pixels.records[position].data, ceil(side / min(right - left, bottom - top)))
        width, height = image.size
        part = image.crop((floor(left * width), floor(top * height), ceil(right * width), ceil(bottom * height)))
        # On channels-last bytes, torch resizes over twice as fast as Pillow.
        part_as_batch = torch.from_numpy(np.array(part))[None].permute(0, 3, 1, 2)
        resized = functional.interpolate(part_as_batch, (side, side), mode="bilinear", antialias=True)
        squares[position].numpy()[:] = resized[0].permute(1, 2, 0).numpy()

    with explaining_damage(), ThreadPoolExecutor(pixels.threads) as pool:
        list(pool.map(fill, range(len(pixels)), boxes.tolist()))
    return squares.numpy()


class Mixed(NamedTuple):
    """Each of `images` has a patch of the one at its place in `partners`. The patch covers `share` of it."""

    images: Tensor
    partners: Tensor
    share: float


class CutMix:
    """Yun et al. 2019. New images mix with new ones and exemplars with exemplars, as methods treat them differently."""

    def __init__(self, chance: float, seed: int, hardware: Hardware) -> None:
        self._chance, self._random, self._hardware = chance, Generator().manual_seed(seed), hardware

    def __call__(self, images: Tensor, new: int) -> Mixed | None:
        """For a batch whose first `new` images are new. None if it is to stay as it is."""
        if not self._chance:
            return None
        luck, area, *centre = torch.rand(4, generator=self._random).tolist()
        if luck >= self._chance:
            return None
        side, half = images.shape[2], sqrt(area) / 2
        rows, columns = (slice(round(side * max(at - half, 0)), round(side * min(at + half, 1))) for at in centre)
        kinds = torch.arange(len(images)).tensor_split([new])
        partners = self._hardware.upload(torch.cat([kind.roll(1) for kind in kinds]))
        mixed, patches = images.clone(), images[:, :, rows, columns].index_select(0, partners)
        mixed[:, :, rows, columns] = patches
        return Mixed(mixed, partners, patches.shape[2] * patches.shape[3] / side**2)
