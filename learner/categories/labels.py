"""What is known of some views: from a table, or from words such as 'red, cup, not car'."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...memory import InputError
from ...memory.errors import name_some
from ...memory.sources.items import as_text
from ...memory.sources.table import IMAGE_HEADINGS, read_table
from .estimator import as_targets

WORDS = dict.fromkeys(["yes", "y", "true", "x"], 1) | dict.fromkeys(["no", "n", "false"], -1)
WORDS |= dict.fromkeys(["", "?", "unknown", "na", "n/a", "nan"], 0)


@dataclass(frozen=True)
class Labelled:
    """`labels` are 1, -1 or NaN. `names` are the images as typed, and `files` where they are."""

    names: list[str]
    files: list[str]
    objects: list[str]
    categories: list[str]
    labels: NDArray[np.float64]
    zero_is_unknown: bool | None = None
    note: str = ""


def category_name(typed: str) -> str:
    return " ".join(as_text(typed).casefold().split())


def read_labels(path: Path, zero_is_unknown: bool | None = None) -> Labelled:
    """Without an `object` column, an object is the views in one folder that have the same positive labels."""
    table = read_table(path)
    image, owner = table.column(IMAGE_HEADINGS), table.column(("object", "objectid"))
    columns = [at for at, heading in enumerate(table.header) if heading and at not in (image, owner)]
    categories = [category_name(table.header[at]) for at in columns]
    if repeated := [name for name, count in Counter(categories).items() if count > 1]:
        raise InputError(f"{path} has more than one column for {name_some(repeated)}")
    if image is None or not columns or not table.rows:
        raise InputError(f"{path} needs a row for each image, and a column for each category")
    numbers, words = np.full((len(table.rows), len(columns)), np.nan), np.zeros((len(table.rows), len(columns)))
    for row, (line, cells) in enumerate(table.rows.items()):
        if not cells[image]:
            raise InputError(f"{path}, line {line}: the image is missing")
        for column, at in enumerate(columns):
            cell = cells[at].casefold().replace("\N{MINUS SIGN}", "-")
            if number := re.fullmatch(r"([+-]?[01])([.,]0*)?", cell):
                numbers[row, column] = int(number[1])
            elif cell in WORDS:
                words[row, column] = WORDS[cell]
            else:
                raise InputError(
                    f"{path}, line {line}, column {table.header[at]!r}: {cells[at]!r} is not 1, 0, -1, yes, no or "
                    "blank. Remove any column that is not a category"
                )
    try:
        targets, zero_is_unknown = as_targets(numbers, zero_is_unknown)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    labels = np.where(targets + words == 0, np.nan, targets + words)
    names = [cells[image] for cells in table.rows.values()]
    files = [table.image_file(name) for name in names]
    objects = [
        category_name(cells[owner]) if owner is not None and cells[owner] else f"{Path(file).parent} {known > 0}"
        for cells, file, known in zip(table.rows.values(), files, labels, strict=True)
    ]
    first: dict[str, int] = {}
    for row, (file, line) in enumerate(zip(files, table.rows, strict=True)):
        if (labels[first.setdefault(file, row)] * labels[row] < 0).any():
            raise InputError(f"{path}, line {line}: {names[row]!r} has the opposite label in an earlier row")
    doubtful = zero_is_unknown and (numbers == 0).any() and not (labels < 0).any()
    note = "0 is read as unknown, as the first table had -1 for no." if doubtful else ""
    return Labelled(names, files, objects, categories, labels, zero_is_unknown, note)


def stated(files: list[str], text: str) -> Labelled:
    """Views of one object, of which all the same is known."""
    said: dict[str, int] = {}
    for part in filter(None, map(category_name, re.split("[,;]", text))):
        name = re.sub(r"^(not an? |not[ _-]|no |-|!) ?", "", part)
        if "not" in name.split():
            raise InputError(f"can't tell what {part!r} denies: put a comma before each 'not'")
        if said.setdefault(name, sign := 1 if name == part else -1) != sign:
            raise InputError(f"the labels say both {name!r} and 'not {name}'")
    if not said or "" in said:
        raise InputError('say what is known of the views, as in --labels "red, cup, not car"')
    return Labelled(
        files, files, [""] * len(files), list(said), np.tile(np.array([*said.values()], float), (len(files), 1))
    )
