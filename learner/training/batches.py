"""Training batches, made as whole tensors on the device."""

from collections.abc import Iterator
from itertools import repeat
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...memory.decoding import Pixels
from ...memory.packed_pixels import AnyPixels, join_pixels
from ..models.hardware import Hardware
from ..models.inputs import as_input
from ..prefetch import prefetched
from .augmentation import Distortion, random_boxes, resized_crops
from .data_parallel import ALONE, Worker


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

    Packed pixels are decoded a batch ahead. With `least_area`, each is a random part of its stored image.
    """

    def __init__(
        self,
        pixels: AnyPixels,
        labels: Tensor,
        new: int,
        size: int,
        pad: int,
        flip: bool,
        seed: int,
        hardware: Hardware,
        new_share: float = 1.0,
        distortion: Distortion | None = None,
        least_area: float | None = None,
        worker: Worker = ALONE,
    ) -> None:
        self._hardware, self._pad, self._flip, self._distortion = hardware, pad, flip, distortion or Distortion()
        self._pixels, self._labels, self._least_area = pixels, labels, least_area
        self._resident: Tensor | None = None
        if isinstance(pixels, np.ndarray) and hardware.has_room_for(pixels.nbytes):
            self._resident = torch.from_numpy(pixels).to(hardware.device)
        self._labels_on_device = labels.to(hardware.device)
        self._new, self._new_in_pass = new, max(1, int(new_share * new))
        self.images = self._new_in_pass + len(pixels) - new
        self._count = ceil(self.images / size)
        self._random = torch.Generator().manual_seed(seed)
        # Workers must shuffle alike, however many other random choices each has made.
        self._worker, self._shuffling = worker, self._random
        if worker.count > 1:
            self._random = torch.Generator().manual_seed(seed + 1 + worker.rank)
        self._mirrored = torch.rand(len(pixels), generator=self._random) < 0.5 * flip
        self._waiting = torch.empty(0, dtype=torch.int64)

    def __len__(self) -> int:
        return self._count

    def shares(self, classes: int) -> Tensor:
        """Each class's share of a pass. One without images counts as having one."""
        new, old = (part.bincount(minlength=classes) for part in self._labels.tensor_split([self._new]))
        return self._hardware.upload((new * self._new_in_pass / self._new + old).clamp(min=1) / self.images)

    def replace_exemplars(self, pixels: AnyPixels) -> None:
        """By as many of each class."""
        if self._resident is None:
            self._pixels = join_pixels([self._pixels[: self._new], pixels])
        else:
            self._resident[self._new :].copy_(torch.from_numpy(pixels))

    def __iter__(self) -> Iterator[Batch]:
        return self._one_pass(ALONE)

    def own_parts(self) -> Iterator[Batch]:
        """A pass with this worker's part of each batch."""
        return self._one_pass(self._worker)

    def _one_pass(self, worker: Worker) -> Iterator[Batch]:
        while len(self._waiting) < self._new_in_pass:
            self._waiting = torch.cat([self._waiting, self._shuffled(self._new)])
        new, self._waiting = self._waiting.tensor_split([self._new_in_pass])
        old = self._shuffled(len(self._pixels) - self._new) + self._new
        # Reversed, so that the larger parts of one kind meet the smaller parts of the other.
        kinds = zip(new.tensor_split(len(self)), old.tensor_split(len(self))[::-1], strict=True)
        parts = [worker.part_of(new_part, old_part) for new_part, old_part in kinds]
        for (chosen, new_images), on_host in zip(parts, self._on_host([chosen for chosen, _ in parts]), strict=False):
            images, positions = self._augment(chosen, on_host)
            images = self._distortion(images, self._random, self._hardware)
            labels = self._labels_on_device.index_select(0, positions)
            yield Batch(as_input(images, self._hardware.dtype), labels, new_images, positions)

    def _on_host(self, selections: list[Tensor]) -> Iterator[Pixels | None]:
        """Each batch's images, unless the device has them all."""
        pixels = self._pixels
        if self._resident is not None:
            return repeat(None)
        if isinstance(pixels, np.ndarray):
            return (pixels[chosen.numpy()] for chosen in selections)
        boxes = random_boxes(len(pixels), self._least_area, self._random) if self._least_area else None

        def decoded(chosen: Tensor) -> Pixels:
            part = pixels[chosen.numpy()]
            return np.asarray(part) if boxes is None else resized_crops(part, boxes[chosen])

        return (images for _, images in prefetched(decoded, selections))

    def _shuffled(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self._shuffling)

    def _augment(self, chosen: Tensor, on_host: Pixels | None) -> tuple[Tensor, Tensor]:
        """Select, pad by reflection, crop and flip, as one gather. Also returns `chosen`, on the device."""
        count, side, upload = len(chosen), self._pixels.shape[1], self._hardware.upload
        shifts = torch.randint(-self._pad, self._pad + 1, (2, count, 1), generator=self._random)
        mirrored = self._mirrored.index_select(0, chosen) ^ self._flip  # taking turns shows both sides soonest
        self._mirrored.index_copy_(0, chosen, mirrored)
        if on_host is not None and not self._pad:  # large images, for which a gather's positions would be slow
            images, turned = upload(torch.from_numpy(on_host)), upload(mirrored.nonzero().flatten())
            return images.index_copy_(0, turned, images.index_select(0, turned).flip(2)), upload(chosen)
        rows, columns = _reflect(shifts + torch.arange(side), side)
        columns = torch.where(mirrored[:, None], side - 1 - columns, columns)
        if self._resident is not None:
            pixels, rows = self._resident, chosen[:, None] * side + rows
        else:
            pixels, rows = upload(torch.from_numpy(on_host)), torch.arange(count)[:, None] * side + rows
        row_starts, columns = upload(torch.stack([rows * side, columns]))
        positions = row_starts[:, :, None] + columns[:, None, :]
        return pixels.view(-1, 3).index_select(0, positions.flatten()).view(count, side, side, 3), upload(chosen)


def _reflect(coordinates: Tensor, side: int) -> Tensor:
    """Coordinates beyond an image's edges, mirrored back into it."""
    last, above_first = side - 1, coordinates.abs()
    return last - (last - above_first).abs()
