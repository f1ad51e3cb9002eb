"""From what a user brings to a change of the roster."""

import io
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from ...memory import InputError, Source, open_source
from ...memory.errors import name_some
from ...memory.findings import Origins
from ...memory.sources import NAMED, Item
from ...memory.sources.datasets import as_image
from ...memory.sources.folders import images_in
from ...memory.sources.items import IMAGE_FORMATS, as_text
from .hold_out import placed
from .roster import Roster

Images = Any  # a path, a folder, a file's bytes, a PIL image or an array, or several of them
Teachable = Path | str | Source | Mapping[str, Images]


def items_of(images: Images) -> list[Item]:
    is_one = isinstance(images, str | os.PathLike | bytes) or hasattr(images, "read")
    is_one |= getattr(images, "ndim", 0) in (2, 3) or not isinstance(images, Iterable)
    items = []
    for position, image in enumerate([images] if is_one else images):
        if getattr(image, "format", None) in (*IMAGE_FORMATS, "MPO") and image.tile and not image.tell():  # undecoded
            image = image.filename or _content(image.fp)  # a large JPEG has the same pixels only if we decode it
        if isinstance(image, bytes) or hasattr(image, "read"):
            content = image if isinstance(image, bytes) else image.read()
            items.append(Item(f"image {position}", None, partial(_from_bytes, content)))
        elif not isinstance(image, str | os.PathLike):
            items.append(Item(f"image {position}", None, partial(as_image, image)))
        elif Path(image).is_dir():
            items += [Item(as_text(file), None, file) for file in images_in(os.fspath(image))]
        else:
            items.append(Item(as_text(os.fspath(image)), None, os.fspath(image)))
    return items


def _content(stream: Any) -> bytes:
    stream.seek(0)
    return stream.read()


def _from_bytes(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=IMAGE_FORMATS)


def as_source(given: Teachable, project: Path) -> Source:
    """A folder that has images and no folders of them is one class, of its own name."""
    if isinstance(given, Path | str):
        folder = Path(given)
        if given in NAMED or not folder.is_dir():
            return open_source(given)
        loose = Counter(Path(file).parent == folder for file in images_in(folder))
        if loose[True] >= loose[False] > 0:
            raise InputError(f"{given} has images both in and beside its folders: if it is one class, give --label")
        if loose[False]:
            return open_source(given, apart_from=project)
        given = {folder.resolve().name: folder}
    if isinstance(given, Source):
        return given
    if not isinstance(given, Mapping):
        raise InputError("give a folder, or images by label, such as {'heron': ['a.jpg']}")
    classes: dict[str, list[Item]] = {}
    for name, images in given.items():
        classes.setdefault(class_name(name), []).extend(items_of(images))
    if not classes or not all(classes.values()):
        raise InputError(f"there are no images of {name_some(n for n in classes if not classes[n]) or 'any class'}")
    return Source(classes)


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
        notes += [f"{name!r} is taken to be the class {spell(name)!r}."] * (spell(name) != name)
    return Source(classes, notes)


@dataclass(frozen=True)
class Lesson:
    """`classes` are those that the source had."""

    roster: Roster
    classes: set[str]
    notes: list[str]


def take_in(roster: Roster, origins: Origins) -> Lesson:
    """A known image takes its new label, and stays on its side of the hold-out and in its group."""
    entries, classes, torn, overruled, moved = dict(roster.entries), set(), [], [], Counter[tuple[str, str]]()
    new: dict[str, dict[int, Item]] = defaultdict(dict)
    for image, places in origins.items():
        label, *others = {name for name, _ in places}
        if others:
            torn.append(" = ".join(item.origin for item in places.values()))
            continue
        classes.add(label)
        item = next(iter(places.values()))  # of an image in both splits, the training one
        if not (earlier := entries.get(image)):
            new[label][image] = item
            continue
        entries[image] = earlier._replace(label=label)
        if earlier.label != label:
            moved[earlier.label, label] += 1
        if item.split not in (None, earlier.split) or item.group not in (0, earlier.group):
            overruled.append(item.origin)
    after, added = Roster.of(entries | placed(new, entries)), [image for items in new.values() for image in items]
    held_out, known = sum(after.entries[image].held_out for image in added), len(origins) - len(torn) - len(added)
    notes = [f"New images: {len(added):,}, of which {held_out:,} are held out. Known already: {known:,}."]
    notes += [f"Relabelled from {old!r} to {label!r}: {count:,}." for (old, label), count in moved.items()]
    divided = after.divided_groups()
    doubts = {
        "Taught before, so they keep the split and the group that they had": overruled,
        "In a group that has both taught and held-out images": [
            item.origin for items in new.values() for item in items.values() if item.group in divided
        ],
        "Left as they were, as the same image came under two labels": torn,
    }
    return Lesson(after, classes, notes + [f"{doubt}: {name_some(of, 20)}" for doubt, of in doubts.items() if of])
