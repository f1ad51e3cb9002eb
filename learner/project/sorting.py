"""Copies of images in a folder for each predicted class, which the user can put right and then teach."""

import hashlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path

from ...memory import Source
from ..inference.predictor import Prediction
from ..inference.saved_model import content_hash

UNSURE_FOLDER = "unsure (not a class)"
LONGEST_NAME = 200  # in bytes


def sort_into(folder: Path, predictions: Iterable[Prediction]) -> Counter[str]:
    """Returns how many images each folder got. No file is replaced, and one that is in any folder there is skipped."""
    sorted_already, counts = {_digest(file) for file in folder.glob("*/*") if file.is_file()}, Counter[str]()
    for each in predictions:
        if each.error or _digest(image := Path(each.path)) in sorted_already:
            continue
        name = folder_name(each.label) if each.label and not each.unfamiliar else UNSURE_FOLDER
        (folder / name).mkdir(parents=True, exist_ok=True)
        names = (image.name if number == 1 else f"{image.stem} ({number}){image.suffix}" for number in count(1))
        place = next(path for path in (folder / name / each for each in names) if not os.path.lexists(path))
        shutil.copyfile(image, place)
        counts[name] += 1
    return counts


def folder_name(label: str) -> str:
    """The label itself, unless that can't be one visible folder's name."""
    name = re.sub(r"^\.|[/\\\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", label)
    return name if len(name.encode()) <= LONGEST_NAME else f"{name[:40]} {content_hash(label.encode())}"


def as_sorted(source: Source, known: Collection[str]) -> Source:
    """With the folders of `sort_into` read as it meant them."""
    labels, classes, notes = {folder_name(label): label for label in known}, dict(source.classes), source.notes
    if unsure := classes.pop(UNSURE_FOLDER, []):
        notes = [*notes, f"Not learned from, as they are still in {UNSURE_FOLDER!r}: {len(unsure):,} images."]
    for name in [name for name in classes if labels.get(name, name) != name]:
        classes[labels[name]] = classes.get(labels[name], []) + classes.pop(name)
    return replace(source, classes=classes, notes=notes)


def _digest(file: Path) -> bytes:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()
