"""Training batches, made as whole tensors on the device."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor
from torch.nn import functional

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
        self._side = pixels.shape[1]
        self._pixels = pixels.to(hardware.device)
        self._labels = labels.to(hardware.device)
        self._counts = (new, len(pixels) - new)
        self._count = ceil(len(pixels) / size)
        self._random = torch.Generator(hardware.device).manual_seed(seed)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Batch]:
        new, old = (torch.randperm(n, generator=self._random, device=self._hardware.device) for n in self._counts)
        # Reversed, so that the larger parts of one kind meet the smaller parts of the other.
        parts = zip(new.tensor_split(len(self)), (old + len(new)).tensor_split(len(self))[::-1], strict=True)
        for new_part, old_part in parts:
            chosen = torch.cat([new_part, old_part])
            pixels = self._augment(self._pixels.index_select(0, chosen))
            yield Batch(as_input(pixels, self._hardware.dtype), self._labels.index_select(0, chosen), len(new_part))

    def _augment(self, pixels: Tensor) -> Tensor:
        """Pad, crop and flip, as one gather."""
        count, side, pad, device = len(pixels), self._side, self._pad, pixels.device
        padded = functional.pad(pixels, (0, 0, pad, pad, pad, pad), value=PIXEL_MEAN)
        corners = torch.randint(2 * pad + 1, (2, count, 1), generator=self._random, device=device)
        rows, columns = corners + torch.arange(side, device=device)
        if self._flip:
            mirrored = torch.rand(count, 1, generator=self._random, device=device) < 0.5
            columns = torch.where(mirrored, columns.flip(1), columns)
        width = side + 2 * pad
        starts = (torch.arange(count, device=device)[:, None] * width + rows) * width
        positions = starts[:, :, None] + columns[:, None, :]
        return padded.view(-1, 3).index_select(0, positions.flatten()).view(pixels.shape)
