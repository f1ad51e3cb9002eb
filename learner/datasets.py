"""A task's images and fresh draws as a torch Dataset, for your own training loop."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch.utils.data import Dataset, Sampler

from ..memory import InputError, Samples, TaskMemory
from ..memory.decoding import STORED_SHORT_SIDE
from ..memory.errors import name_some
from ..memory.records import decode


class Packed(NamedTuple):
    """An image that is still compressed."""

    record: bytes
    label: int


class TaskDataset(Dataset[tuple[Any, int]]):
    """Gives (image, label). An image is a PIL image as the store has it, or what `transform` makes of that.

    It has all training images of the classes in `read`, and in each epoch `draw[name]` fresh ones of other classes.
    A label is a class's position in `classes`. Give a DataLoader `sampler=dataset.sampler`, which shuffles and draws:

        dataset = TaskDataset(task, run.rules.classes, read=names, draw={"cat": 20}, transform=transform)
        loader = DataLoader(dataset, batch_size=64, sampler=dataset.sampler, num_workers=4)
    """

    def __init__(
        self,
        task: TaskMemory,
        classes: Sequence[str],
        read: Iterable[str] = (),
        draw: Mapping[str, int] | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
    ) -> None:
        read, draw = [read] if isinstance(read, str) else list(read), dict(draw or {})
        labels = {name: label for label, name in enumerate(classes)}
        if unknown := [name for name in [*read, *draw] if name not in labels]:
            raise InputError(f"`classes` lacks {name_some(unknown)}")
        self._transform, self._has_draws = transform, bool(draw)
        self._own = [image for name in read for image in _packed(task.read_class(name), labels[name])]
        self.sampler = EpochSampler(task, self._own, draw, labels)

    def __len__(self) -> int:
        return len(self.sampler) if self._has_draws else len(self._own)

    def __getitem__(self, index: int | Packed) -> tuple[Any, int]:
        if not isinstance(index, Packed):
            if self._has_draws:  # each epoch would have the same ones
                raise InputError("a dataset that draws needs its sampler: DataLoader(dataset, sampler=dataset.sampler)")
            index = self._own[index]
        image = decode(index.record, STORED_SHORT_SIDE).copy()
        return self._transform(image) if self._transform else image, index.label

    def __getstate__(self) -> dict[str, Any]:
        """A worker only decodes. A connection to a server could not go there."""
        return {name: value for name, value in vars(self).items() if name != "sampler"}


class EpochSampler(Sampler[Packed]):
    """It runs in the main process and hands over the images themselves, so workers never need the memory.

    `denied` has the classes that the quota left out of the latest draw, and the length is that epoch's.
    """

    def __init__(self, task: TaskMemory, own: list[Packed], draw: dict[str, int], labels: Mapping[str, int]) -> None:
        self._task, self._own, self._counts, self._labels = task, own, draw, labels
        self._drawn: list[Packed] = []
        self.denied: list[str] = []
        self._is_used = False
        self._draw()

    def __len__(self) -> int:
        return len(self._own) + len(self._drawn)

    def __iter__(self) -> Iterator[Packed]:
        if self._is_used:
            self._draw()
        self._is_used, images = True, self._own + self._drawn
        for position in torch.randperm(len(images)).tolist():
            yield images[position]

    def _draw(self) -> None:
        if self._counts:
            grant = self._task.draw(self._counts, "epoch")
            self._drawn = [each for name, part in grant.samples.items() for each in _packed(part, self._labels[name])]
            self.denied = grant.denied


def _packed(samples: Samples, label: int) -> list[Packed]:
    return [Packed(bytes(samples.record(position)), label) for position in range(len(samples))]
