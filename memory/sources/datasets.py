"""Datasets in torchvision's style, whose items are an image and a label, and the published ones known by name."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from ..decoding import to_eight_bits
from ..errors import InputError, name_some
from ..index import Split
from .items import Item, Source, as_text

CHECKED_FOR_RANDOMNESS = 20


def from_dataset(train: Any, test: Any = None, classes: Sequence[str] | None = None) -> Source:
    """Without `test`, a share is held out. Numbered labels are named by `classes`, or by the dataset's own."""
    names = getattr(train, "classes", None) if classes is None else classes
    if classes is None and getattr(train, "target_transform", None):  # its numbers no longer index its names
        names = None
    if repeated := [str(name) for name, count in Counter(() if names is None else names).items() if count > 1]:
        raise InputError(f"several classes are called {name_some(repeated)}: give `classes` that tell them apart")
    parts: dict[Split | None, Any] = {None: train} if test is None else {"train": train, "test": test}
    listed: dict[str, list[Item]] = {}
    for split, dataset in parts.items():
        get = partial(_get_image, dataset, threading.Lock())
        for position in range(min(len(dataset), CHECKED_FOR_RANDOMNESS)):
            with suppress(OSError):  # ingest names it
                if get(position) != get(position):
                    raise InputError("the dataset gives a different image each time: take its random transforms off")
        # A test set that lacks a class numbers the others differently.
        own_names = getattr(dataset, "classes", names) if classes is None and names is not None else names
        for position, label in enumerate(_labels(dataset)):
            origin = f"{split}/{position}" if split else str(position)
            listed.setdefault(_name(label, own_names), []).append(Item(origin, split, partial(get, position)))
    if not listed:
        raise InputError("the dataset is empty")
    return Source(listed)


def _labels(dataset: Any) -> list[Any]:
    """Without loading every image, where the dataset is torchvision's own and lists its labels."""
    plain = type(dataset).__module__.startswith("torchvision.") and not getattr(dataset, "target_transform", None)
    if plain and len(getattr(dataset, "targets", ())) == len(dataset) and np.ndim(dataset.targets) == 1:
        return list(dataset.targets)
    labels: list[Any] = []
    try:
        labels.extend(_pair(dataset, position)[1] for position in range(len(dataset)))
    except OSError as error:
        raise InputError(f"can't read item {len(labels)} of the dataset, so its label is unknown: {error}") from error
    return labels


def _name(label: Any, names: Sequence[str] | None) -> str:
    if np.size(label) != 1:
        raise InputError(f"each image needs one label, not {label!r}")
    label = np.asarray(label).item()
    if names is None or isinstance(label, str):
        return as_text(str(label))
    if label not in range(len(names)):
        raise InputError(f"label {label!r} has no name among the {len(names)} classes")
    return as_text(str(names[int(label)]))


def _pair(dataset: Any, position: int) -> Sequence[Any]:
    if not isinstance(pair := dataset[position], tuple | list) or len(pair) < 2:
        raise InputError(f"the dataset's items must be (image, label), not {type(pair).__name__}")
    return pair


def _get_image(dataset: Any, turn: threading.Lock, position: int) -> Image.Image:
    with turn:  # a dataset may share one file handle between its items
        return as_image(_pair(dataset, position)[0])


def as_image(image: Any) -> Image.Image:
    """A copy of a PIL image, an array or a tensor."""
    if isinstance(image, Image.Image):
        return image.copy()
    pixels = np.array(np.asarray(image))
    # Tensors have their channels first, and arrays usually last.
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and (hasattr(image, "permute") or pixels.shape[2] > 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1.001:
        pixels = (255 * pixels).round().astype(np.uint8)
    if pixels.dtype == np.uint16 and pixels.shape[2:] in ((), (1,)) and pixels.ndim > 1:
        return Image.fromarray(pixels.reshape(pixels.shape[:2]))  # as Pillow opens such a file
    if pixels.dtype == np.uint16:
        pixels = to_eight_bits(pixels)
    if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3):
        raise InputError("images must be PIL images, uint8, uint16, or floats from 0 to 1: take any normalisation off")
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    source = from_dataset(list(zip(digits.images / 16, digits.target, strict=True)))
    source.near_copies = False  # at 8 pixels, different people's digits look like copies
    return source


def _cifar(name: str) -> Source:
    from platformdirs import user_cache_path
    from torchvision import datasets

    folder = user_cache_path("amu")
    try:  # torchvision checks each file's published checksum before it reads it
        return from_dataset(*(getattr(datasets, name)(folder, train, download=True) for train in (True, False)))
    except (OSError, RuntimeError) as error:
        address = getattr(datasets, name).url
        raise InputError(f"can't get {name} ({error}): download {address} into {folder}") from error


NAMED: dict[str, Callable[[], Source]] = {
    "digits": _digits,
    "cifar10": partial(_cifar, "CIFAR10"),
    "cifar100": partial(_cifar, "CIFAR100"),
}
