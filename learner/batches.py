"""Training batches, made as whole tensors on the device."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from .hardware import Hardware

# Fixed, so that no statistic of later classes reaches earlier tasks. Batch normalisation absorbs the rest.
PIXEL_MEAN, PIXEL_SPREAD = 120, 64


@dataclass(frozen=True)
class Batch:
    """The first `new` images are of the task's classes, and the rest are exemplars."""

    images: Tensor
    labels: Tensor
    new: int


def as_input(pixels: Tensor, dtype: torch.dtype) -> Tensor:
    """Bytes of shape (count, height, width, 3) as a network's input. That layout is already channels-last."""
    return pixels.to(dtype).sub_(PIXEL_MEAN).div_(PIXEL_SPREAD).permute(0, 3, 1, 2)


class Batches:
    """Shuffles, shifts and flips `pixels`, of which the first `new` are new images and the rest exemplars.

    Each batch has both kinds in proportion. The host then knows every shape without asking the device.
    """

    def __init__(
        self, pixels: Tensor, labels: Tensor, new: int, size: int, pad: int, flip: bool, seed: int, hardware: Hardware
    ) -> None:
        self._hardware, self._pad, self._flip = hardware, pad, flip
        self._pixels = pixels.to(hardware.device)
        self._labels = labels.to(hardware.device)
        self._counts = (new, len(pixels) - new)
        self._count = ceil(len(pixels) / size)
        self._random = torch.Generator(hardware.device).manual_seed(seed)
        self._mirrored = torch.rand(len(pixels), generator=self._random, device=hardware.device) < 0.5 * flip

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Batch]:
        new, old = (torch.randperm(n, generator=self._random, device=self._hardware.device) for n in self._counts)
        if self._flip:  # taking turns shows both sides sooner than chance does
            self._mirrored = ~self._mirrored
        # Reversed, so that the larger parts of one kind meet the smaller parts of the other.
        parts = zip(new.tensor_split(len(self)), (old + len(new)).tensor_split(len(self))[::-1], strict=True)
        for new_part, old_part in parts:
            chosen = torch.cat([new_part, old_part])
            images = as_input(self._augment(chosen), self._hardware.dtype)
            yield Batch(images, self._labels.index_select(0, chosen), len(new_part))

    def _augment(self, chosen: Tensor) -> Tensor:
        """Select, pad by reflection, crop and flip, as one gather."""
        count, side, device = len(chosen), self._pixels.shape[1], chosen.device
        shifts = torch.randint(-self._pad, self._pad + 1, (2, count, 1), generator=self._random, device=device)
        last = side - 1
        rows, columns = last - (last - (shifts + torch.arange(side, device=device)).abs()).abs()
        columns = torch.where(self._mirrored.index_select(0, chosen)[:, None], last - columns, columns)
        positions = ((chosen[:, None] * side + rows) * side)[:, :, None] + columns[:, None, :]
        return self._pixels.view(-1, 3).index_select(0, positions.flatten()).view(count, side, side, 3)
