"""A folder of class folders, with or without a folder for each split."""

import os
import re
from collections.abc import Iterator
from mimetypes import guess_type
from pathlib import Path

from PIL import Image

from ..errors import InputError, name_some
from ..index import Split
from .items import TEST_NAMES, TRAIN_NAMES, Item, Source, as_text

SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def class_folders(root: Path) -> Source:
    classes: dict[str, list[Item]] = {}
    splits = _split_folders(root)
    in_use = {folder.name for folder in splits.values()}
    unused = [] if root in splits.values() else [e for e in _entries(root) if e.is_dir() and e.name not in in_use]
    start = len(os.path.join(root, ""))  # noqa: PTH118 - the trailing separator counts
    for split, parent in splits.items():
        for entry in _entries(parent):
            if entry.is_dir() and (
                items := [Item(as_text(path[start:]), split, path) for path in files_in(entry.path)]
            ):
                classes.setdefault(as_text(entry.name), []).extend(items)
            else:
                unused.append(entry)
    if not classes:
        raise InputError(f"{root} has no class folders with images: put each class's images in a folder of its own")
    names = name_some(as_text(entry.path[start:]) for entry in unused)
    notes = [f"Left out, as empty or not in a class folder of the splits in use: {names}"] if unused else []
    return Source(classes, notes)


def _split_folders(root: Path) -> dict[Split | None, Path]:
    """The folders that hold class folders. A class may itself be called 'train'."""
    folders = [Path(entry) for entry in _entries(root) if entry.is_dir()]
    parents = {
        folder.name.casefold(): folder
        for folder in folders
        if folder.name.casefold() in TRAIN_NAMES + TEST_NAMES and any(e.is_dir() for e in _entries(folder))
    }
    train = next((parents[name] for name in TRAIN_NAMES if name in parents), None)
    test = next((parents[name] for name in TEST_NAMES if name in parents), None)
    if train and test:
        return {"train": train, "test": test}
    if train and all(folder.name.casefold() in TRAIN_NAMES + TEST_NAMES for folder in folders):
        return {None: train}
    for folder in folders:
        named_so = set(re.split(r"[\W_\d]+", folder.name.casefold())).intersection(TRAIN_NAMES)
        entries = _entries(folder) if named_so else []
        has_image = any(Path(entry).suffix.lower() in Image.registered_extensions() for entry in entries)
        if any(entry.is_dir() for entry in entries) and not has_image:
            raise InputError(
                f"can't tell if {folder} is a class or the training split: name the splits' folders train and test, "
                f"or give {folder} itself; for a class, put an image directly in it"
            )
    return {None: root}


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not e.name.startswith(".") and e.name.casefold() not in SYSTEM_FILES]
    return sorted(visible, key=lambda entry: entry.name)


def images_in(folder: Path | str) -> list[str]:
    """All files but those that are plainly something else."""
    return [file for file in files_in(os.fspath(folder)) if (guess_type(file)[0] or "image").startswith("image")]


def files_in(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link back to a folder that holds it
        return
    if not os.access(folder, os.R_OK):  # whoever reads it will name it as skipped
        yield folder
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from files_in(entry.path, above | {real})
        elif entry.is_file() or entry.is_symlink():  # reading a pipe would block
            yield entry.path
