"""From what a user gives a project, in any form, to images and their labels."""

import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...memory import InputError, Source, open_source
from ...memory.decoding import FORMATS
from ...memory.errors import name_some
from ...memory.sources import NAMED, Item, is_tree, open_tree, require_apart
from ...memory.sources.datasets import as_image
from ...memory.sources.folders import class_items, from_tree, lists_of
from ...memory.sources.items import as_text
from ...memory.sources.names import is_occasion, role_of
from ...memory.sources.tree import IMAGE_SUFFIXES, Exclusion, File, Folder, images_in

Images = Any  # a path, a folder, a file's bytes, a PIL image or an array, or several of them
Teachable = Path | str | Source | Mapping[str, Images]


def items_of(images: Images) -> list[Item]:
    """The images in turn, with those of a folder in its place."""
    items = []
    for position, image in enumerate(_each(images)):
        if isinstance(image, str | os.PathLike) and Path(image).is_dir():
            items += [Item(as_text(file), None, file) for file in images_in(os.fspath(image))]
        else:
            items.append(_item(image, position))
    return items


def as_source(given: Teachable, project: Path | None = None, exclude: Sequence[str] = ()) -> Source:
    """Labelled images. A folder that has images and no folders of them is one class, of its own name."""
    if isinstance(given, Mapping):
        return _by_label(given, Exclusion(exclude))
    if isinstance(given, Source):
        if exclude:
            raise InputError("give `exclude` to open_source, which lists the images")
        return given
    if not isinstance(given, Path | str):
        raise InputError("give a folder, or images by label, such as {'heron': ['a.jpg']}")
    path = Path(given)
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{given} is one image: give --label to say what it shows")
    if given in NAMED or not is_tree(path):
        return open_source(given, exclude=exclude)

    tree, notes = open_tree(path, exclusion := Exclusion(exclude))
    if tree.has_images and not tree.image_folders:
        _require_class_name(tree, given)
        source = Source({class_name(tree.name): _items_of_class(tree)})
    elif tree.is_flat() or (len(tree.image_folders) == 1 and tree.has_own_images):
        raise InputError(f"{given} has images both in and beside its folders: if it is one class, give --label")
    else:
        require_apart(path, project)
        source = from_tree(tree, str(given).rstrip("/"))
    return replace(source, notes=exclusion.notes() + notes + source.notes)


def require_clear_classes(source: Source, known: Collection[str]) -> None:
    """Refuse a folder whose subfolders may be only the parts of one class."""
    spell = speller(known)
    if not source.parent or any(spell(name) in known for name in source.classes):
        return
    is_known = spell(source.parent) in known and list(source.classes) != [source.parent]
    if source.wrapped and known and len(source.classes) > 1:
        raise InputError(
            f"can't tell if {source.parent!r} is one class, or if its folders {name_some(source.classes)} are classes: "
            f"give the folder {source.parent!r} itself, and if it is one class add --label {source.parent!r}"
        )
    if is_known or all(map(is_occasion, source.classes)):
        raise InputError(
            f"can't tell if {source.parent!r} is one class, or if its folders {name_some(source.classes)} are classes: "
            f"for one class, give --label {source.parent!r}; for several, teach each of those folders by itself"
        )


def class_name(typed: object) -> str:
    if not (name := as_text(str(typed)).strip()):
        raise InputError("a class's name can't be empty")
    return name


def speller(known: Iterable[str]) -> Callable[[str], str]:
    """Gives a name as it was first spelled, whatever the case and the width of its letters."""

    def plain(name: str) -> str:
        return unicodedata.normalize("NFKC", name).strip().casefold()

    spellings = {plain(name): name for name in known}
    return lambda name: spellings.setdefault(plain(name), class_name(name))


def respelled(source: Source, known: Iterable[str]) -> Source:
    spell, notes = speller(known), list(source.notes)
    classes: dict[str, list[Item]] = {}
    for name, items in source.classes.items():
        classes.setdefault(spell(name), []).extend(items)
        if spell(name) != name:
            notes.append(f"{name!r} is taken to be the class {spell(name)!r}.")
    return replace(source, classes=classes, notes=notes)


def _each(images: Images) -> Iterable[Any]:
    is_one = isinstance(images, str | os.PathLike | bytes) or hasattr(images, "read")
    is_one |= getattr(images, "ndim", 0) in (2, 3) or not isinstance(images, Iterable)
    return [images] if is_one else images


def _item(image: Any, position: int) -> Item:
    if getattr(image, "format", None) in (*FORMATS, "MPO") and image.tile and not image.tell():  # not yet decoded
        if not image.filename:
            image.fp.seek(0)
        image = image.filename or image.fp.read()  # a large JPEG has the same pixels only if we decode it
    if isinstance(image, str | os.PathLike):
        return Item(as_text(os.fspath(image)), None, os.fspath(image))
    if isinstance(image, bytes) or hasattr(image, "read"):
        return Item(f"image {position}", None, partial(bytes, image if isinstance(image, bytes) else image.read()))
    return Item(f"image {position}", None, partial(as_image, image))


def _by_label(given: Mapping[str, Images], exclusion: Exclusion) -> Source:
    """Images are stored under their own names and those of the given folder, never under the user's whole path."""
    classes: dict[str, list[Item]] = {}
    notes = []
    for label, images in given.items():
        items = classes.setdefault(class_name(label), [])
        for position, image in enumerate(_each(images)):
            if isinstance(image, str | os.PathLike) and is_tree(Path(image)):
                tree, found = open_tree(Path(image), exclusion)
                items += _items_of_class(tree)
                notes += found
            elif not exclusion.excludes(name := Path((item := _item(image, position)).origin).name):
                items.append(item._replace(origin=name))
    if not classes or not all(classes.values()):
        raise InputError(f"there are no images of {name_some(n for n in classes if not classes[n]) or 'any class'}")
    return Source(classes, exclusion.notes() + notes)


def _items_of_class(tree: Folder) -> list[Item]:
    return [
        item._replace(origin=f"{tree.name}/{item.origin}")
        for item in class_items(tree, None)
        if File(item.origin, item.content).may_be_image()
    ]


def _require_class_name(tree: Folder, given: Path | str) -> None:
    if lists := lists_of(tree, tree):
        raise InputError(
            f"{given} has no class folders, but a list labels its images: give {given}/{next(iter(lists))}, or if all "
            "of them are of one class, give --label"
        )
    if role_of(tree.name):
        raise InputError(
            f"{given} is named like a split and has no class folders: give a list of its images' labels, or if all of "
            "them are of one class, give --label"
        )
