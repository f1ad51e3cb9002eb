"""Training batches, made as whole tensors on the device."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor

from ..models.hardware import Hardware
from ..models.inputs import as_input
from .augmentation import Distortion


class Batch(NamedTuple):
    """The first `new` images are of the task's classes, and the rest are exemplars.

    `positions` says which of the task's images they are.
    """

    images: Tensor
    labels: Tensor
    new: int
    positions: Tensor


class Batches:
    """Shuffles, shifts and flips `pixels`, of which the first `new` are new images and the rest exemplars.

    A pass has every exemplar, and the next `new_share` of the new images. Each batch has both kinds in proportion, so
    the host knows every shape without asking the device. Pixels that don't fit the device go there batch by batch.
    The host makes every random choice, so they are the same on any device.
    """

    def __init__(
        self,
        pixels: Tensor,
        labels: Tensor,
        new: int,
        size: int,
        pad: int,
        flip: bool,
        seed: int,
        hardware: Hardware,
        new_share: float = 1.0,
        distortion: Distortion | None = None,
    ) -> None:
        self._hardware, self._pad, self._flip, self._distortion = hardware, pad, flip, distortion or Distortion()
        self._resident = hardware.has_room_for(pixels.nbytes)
        self._pixels, self._labels = pixels.to(hardware.device) if self._resident else pixels, labels
        self._labels_on_device = labels.to(hardware.device)
        self._new, self._new_in_pass = new, max(1, int(new_share * new))
        self.images = self._new_in_pass + len(pixels) - new
        self._count = ceil(self.images / size)
        self._random = torch.Generator().manual_seed(seed)
        self._mirrored = torch.rand(len(pixels), generator=self._random) < 0.5 * flip
        self._waiting = torch.empty(0, dtype=torch.int64)

    def __len__(self) -> int:
        return self._count

    def shares(self, classes: int) -> Tensor:
        """Each class's share of a pass. One without images counts as having one."""
        new, old = (part.bincount(minlength=classes) for part in self._labels.tensor_split([self._new]))
        return self._hardware.upload((new * self._new_in_pass / self._new + old).clamp(min=1) / self.images)

    def replace_exemplars(self, pixels: Tensor) -> None:
        """By as many of each class."""
        self._pixels[self._new :].copy_(pixels)

    def __iter__(self) -> Iterator[Batch]:
        while len(self._waiting) < self._new_in_pass:
            self._waiting = torch.cat([self._waiting, self._shuffled(self._new)])
        new, self._waiting = self._waiting.tensor_split([self._new_in_pass])
        old = self._shuffled(len(self._pixels) - self._new) + self._new
        # Reversed, so that the larger parts of one kind meet the smaller parts of the other.
        for new_part, old_part in zip(new.tensor_split(len(self)), old.tensor_split(len(self))[::-1], strict=True):
            chosen = torch.cat([new_part, old_part])
            images, positions = self._augment(chosen)
            images = self._distortion(images, self._random, self._hardware)
            labels = self._labels_on_device.index_select(0, positions)
            yield Batch(as_input(images, self._hardware.dtype), labels, len(new_part), positions)

    def _shuffled(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self._random)

    def _augment(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """Select, pad by reflection, crop and flip, as one gather. Also returns `chosen`, on the device."""
        count, side, upload = len(chosen), self._pixels.shape[1], self._hardware.upload
        shifts = torch.randint(-self._pad, self._pad + 1, (2, count, 1), generator=self._random)
        mirrored = self._mirrored.index_select(0, chosen) ^ self._flip  # taking turns shows both sides soonest
        self._mirrored.index_copy_(0, chosen, mirrored)
        rows, columns = _reflect(shifts + torch.arange(side), side)
        columns = torch.where(mirrored[:, None], side - 1 - columns, columns)
        if self._resident:
            pixels, rows = self._pixels, chosen[:, None] * side + rows
        else:
            pixels, rows = upload(self._pixels.index_select(0, chosen)), torch.arange(count)[:, None] * side + rows
        row_starts, columns = upload(torch.stack([rows * side, columns]))
        positions = row_starts[:, :, None] + columns[:, None, :]
        return pixels.view(-1, 3).index_select(0, positions.flatten()).view(count, side, side, 3), upload(chosen)


def _reflect(coordinates: Tensor, side: int) -> Tensor:
    """Coordinates beyond an image's edges, mirrored back into it."""
    last, above_first = side - 1, coordinates.abs()
    return last - (last - above_first).abs()
