"""The images that a task trains on, with what a step shows of each."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from ..models.hardware import Hardware
from ..settings import Settings
from .augmentation import Distortion
from .batches import Batch, Batches
from .data_parallel import ALONE, Worker
from .exemplars import ByClass, join_values, stack


class TrainingSet:
    """`ids` and `values` are on the device, and a batch's positions point into them."""

    def __init__(
        self,
        new: ByClass,
        old: ByClass,
        settings: Settings,
        seed: int,
        hardware: Hardware,
        new_share: float = 1.0,
        worker: Worker = ALONE,
    ) -> None:
        """`old` has every old class, in the order taught. A pass has all of it, and `new_share` of `new`."""
        assert settings.batch_size and settings.shift is not None
        self._new, self._classes, self._hardware = new, [*old, *new], hardware
        self.pixels, labels = stack(new | old, self._classes)
        self.batches = Batches(
            self.pixels,
            torch.from_numpy(labels),
            new=sum(map(len, new.values())),
            new_share=new_share,
            size=settings.batch_size,
            pad=0
            if settings.augment == "none" or settings.resized_crop
            else round(settings.shift * self.pixels.shape[1]),
            least_area=settings.resized_crop,
            flip=settings.augment == "crop-flip",
            distortion=Distortion(settings.colour, settings.cutout),
            seed=seed,
            hardware=hardware,
            worker=worker,
        )
        self.shares = self.batches.shares(len(self._classes))
        self._describe(old)

    def replace_exemplars(self, old: ByClass) -> None:
        """By as many of each class."""
        self.batches.replace_exemplars(stack(old, self._classes)[0])
        self._describe(old)

    def passes(self, steps: int) -> Iterator[Iterator[Batch]]:
        """As many as it takes to make `steps` batches. The last may be cut short."""
        for left in range(steps, 0, -len(self.batches)):
            yield islice(self.batches.own_parts(), left)

    def _describe(self, old: ByClass) -> None:
        parts = (self._new | old).values()
        self.ids = self._hardware.upload(torch.from_numpy(np.concatenate([images.ids for images in parts])))
        self.values = self._hardware.upload(torch.from_numpy(join_values([images.values for images in parts])))
