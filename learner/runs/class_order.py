"""The order in which classes are taught, and their division into tasks."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ...memory.errors import InputError, name_some
from ...memory.files import read_text
from ..settings import Settings, lists_numbers


def divide_into_tasks(classes: Collection[str], settings: Settings) -> list[list[str]]:
    """Tasks of equal size, but for a first task of its own. Where classes don't divide evenly, early ones get more."""
    if not classes:
        raise InputError("the store has no images: add some with 'amu memory ingest'")
    if len(classes) == 1:
        raise InputError(
            f"the data has one class, {name_some(classes)}, which can't be told from anything: add another"
        )
    if settings.tasks > len(classes):
        raise InputError(
            f"{settings.tasks} tasks need at least as many classes, and the data has {len(classes)}: "
            f"give --tasks {len(classes)} or fewer"
        )
    first, later = settings.first_task, settings.tasks - 1
    if first and not (later and first + later <= len(classes)):
        raise InputError(
            f"--first-task {first} must leave a class for each later task, and --tasks must be 2 or more: "
            f"the data has {len(classes)} classes, and --tasks is {settings.tasks}"
        )
    order = order_of(classes, settings)
    positions = np.arange(len(order))
    tasks = (
        [positions[:first], *np.array_split(positions[first:], later)]
        if first
        else np.array_split(positions, later + 1)
    )
    return [[order[i] for i in task] for task in tasks]


def order_of(classes: Collection[str], settings: Settings, known: Collection[str] = ()) -> list[str]:
    """`classes` in the order to teach them. A file of the order may also name the `known` ones, which are left out."""
    if given := settings.class_order:
        if lists_numbers(given):
            return _complete(_numbered(given, {*classes, *known}, "--class-order"), classes, "--class-order")
        return read_class_order(Path(given), classes, known)
    # NumPy promises that RandomState's stream never changes, and other tools order their classes with it.
    names = sorted(classes)
    return [names[i] for i in np.random.RandomState(settings.seed).permutation(len(names))]


def read_class_order(path: Path, wanted: Collection[str], known: Collection[str] = ()) -> list[str]:
    """Names one to a line, or separated by commas, semicolons or tabs. Letter case matters only if it has to."""
    classes, text = {*wanted, *known}, unicodedata.normalize("NFC", read_text(path))
    # Spreadsheets may quote numbers, and NumPy writes 2 as 2.000e+00.
    uncommented = re.sub(r"\d+(\.\d+)?([eE]\+0\d)?", _as_whole_number, re.sub(r'(?m)^\s*#.*|"', "", text))
    if lists_numbers(uncommented) and not any(map(lists_numbers, classes)):
        return _complete(_numbered(uncommented, classes, str(path)), wanted, str(path))
    folded = Counter(name.casefold() for name in classes)
    unambiguous = {name.casefold(): name for name in classes if folded[name.casefold()] == 1}

    def find(typed: str) -> str | None:
        return typed.strip() if typed.strip() in classes else unambiguous.get(typed.strip().casefold())

    order = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.lstrip().startswith("#") and not find(line):
            continue
        separator = match.group() if (match := re.search(r"[\t;]", line)) else ","
        cells = [line] if find(line) else next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        for cell in filter(str.strip, cells):
            if not (name := find(cell)):
                raise InputError(f"{path}, line {number}: the data has no class {cell.strip()!r}")
            order.append(name)
    return _complete(order, wanted, str(path))


def _as_whole_number(match: re.Match[str]) -> str:
    return str(int(float(match[0]))) if any(match.groups()) and float(match[0]).is_integer() else match[0]


def _numbered(text: str, classes: Collection[str], where: str) -> list[str]:
    """The classes that a list of numbers stands for: by name if they are so named, or else by place in sorted order."""
    numbers, names = re.findall(r"\d+", text), sorted(classes)
    if set(numbers) <= set(classes):
        return numbers
    if all(name.isdecimal() for name in names):  # as text, 10 would come before 2
        names.sort(key=int)
    if beyond := [number for number in numbers if int(number) >= len(names)]:
        raise InputError(f"{where} has {beyond[0]}, but the classes are numbered from 0 to {len(names) - 1}")
    return [names[int(number)] for number in numbers]


def _complete(order: list[str], wanted: Collection[str], where: str) -> list[str]:
    if repeated := [name for name, count in Counter(order).items() if count > 1]:
        raise InputError(f"{where} names {name_some(repeated)} more than once")
    if missing := sorted(set(wanted) - set(order)):
        raise InputError(f"{where} must name every class, and lacks {name_some(missing)}")
    return [name for name in order if name in wanted]
