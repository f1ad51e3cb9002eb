"""Where images come from: a folder of class folders, or scikit-learn's digits."""

import hashlib
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from .errors import InputError, name_some
from .store import Split

DIGITS = "digits"
TRAIN_FOLDERS = ("train", "training")
TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")  # the first that is there is used
SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")


class Item(NamedTuple):
    """One image of a source. It has no split if the source has none."""

    origin: str
    split: Split | None
    content: str | Image.Image  # a file's path, or the image itself

    def open(self) -> Image.Image:
        return Image.open(self.content, formats=IMAGE_FORMATS) if isinstance(self.content, str) else self.content

    def digest(self) -> bytes:
        try:
            content = Path(self.content).read_bytes() if isinstance(self.content, str) else self.content.tobytes()
        except OSError:  # ingest names the file
            content = b""
        return hashlib.sha256(content).digest() + str(self.split).encode()


@dataclass
class Source:
    classes: dict[str, list[Item]]
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(map(len, self.classes.values()))

    def fingerprints(self) -> dict[str, str]:
        """A hash of each class's files, which tells changed data without decoding it."""
        return {
            name: hashlib.sha256(b"".join(sorted(item.digest() for item in items))).hexdigest()[:16]
            for name, items in self.classes.items()
        }


def open_source(source: Path | str, apart_from: Path | None = None) -> Source:
    """List a source's images. `apart_from` is where the caller will write."""
    path = Path(source)
    if source == DIGITS:
        digits = _digits()
        if path.is_dir():
            digits.notes.append("These are scikit-learn's digits. For the folder of that name, give ./digits")
        return digits
    if not path.is_dir():
        problem = "is not a folder" if path.exists() else "does not exist"
        raise InputError(f"{source} {problem}: give a folder with one folder of images for each class, or 'digits'")
    if apart_from and apart_from.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{apart_from} is inside {source}, where it would be read as a class: put it elsewhere")
    return _class_folders(path.absolute())


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * (255 / 16)).round().astype(np.uint8)
    classes: dict[str, list[Item]] = {str(label): [] for label in digits.target_names}
    for number, (image, label) in enumerate(zip(images, digits.target, strict=True)):
        classes[str(label)].append(Item(f"digits/{number}", None, Image.fromarray(image)))
    return Source(classes)


def _class_folders(root: Path) -> Source:
    source = Source({})
    splits = _split_folders(root)
    in_use = {folder.name for folder in splits.values()}
    unused = [] if root in splits.values() else [e for e in _entries(root) if e.is_dir() and e.name not in in_use]
    start = len(os.path.join(root, ""))  # noqa: PTH118 - the trailing separator counts
    for split, parent in splits.items():
        for entry in _entries(parent):
            if entry.is_dir() and (items := [Item(_text(path[start:]), split, path) for path in _files(entry.path)]):
                source.classes.setdefault(_text(entry.name), []).extend(items)
            else:
                unused.append(entry)
    if not source.classes:
        raise InputError(f"{root} has no class folders with images: put each class's images in a folder of its own")
    if unused:
        names = name_some(_text(entry.path[start:]) for entry in unused)
        source.notes.append(f"Left out, as empty or not in a class folder of the splits in use: {names}")
    source.classes = dict(sorted(source.classes.items()))
    return source


def _split_folders(root: Path) -> dict[Split | None, Path]:
    """The folders that hold class folders. A class may itself be called 'train'."""
    folders = [Path(entry) for entry in _entries(root) if entry.is_dir()]
    parents = {
        folder.name.casefold(): folder
        for folder in folders
        if folder.name.casefold() in TRAIN_FOLDERS + TEST_FOLDERS and any(e.is_dir() for e in _entries(folder))
    }
    train = next((parents[name] for name in TRAIN_FOLDERS if name in parents), None)
    test = next((parents[name] for name in TEST_FOLDERS if name in parents), None)
    if train and test:
        return {"train": train, "test": test}
    if train and all(folder.name.casefold() in TRAIN_FOLDERS + TEST_FOLDERS for folder in folders):
        return {None: train}
    if train and all(entry.is_dir() for entry in _entries(train)):
        raise InputError(
            f"can't tell if {train} is a class or the training split, as no test folder of classes is beside it: "
            f"for the split, give {train} itself; for a class, put an image directly in it"
        )
    return {None: root}


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not e.name.startswith(".") and e.name.casefold() not in SYSTEM_FILES]
    return sorted(visible, key=lambda entry: entry.name)


def _files(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link back to a folder that holds it
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files(entry.path, above | {real})
        elif entry.is_file() or entry.is_symlink():  # reading a pipe would block
            yield entry.path


def _text(name: str) -> str:
    """A file's name as text that is the same on every system: macOS decomposes accents."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))
