"""A table of images, as spreadsheets save it and people type it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..errors import InputError
from ..files import read_text

IMAGE_HEADINGS = (
    "image",
    "path",
    "file",
    "filename",
    "filepath",
    "imagepath",
    "imagefile",
    "imagename",
    "photo",
    "img",
    "filepaths",
    "filenames",
)
ID_HEADINGS = ("imageid", "imgid", "id")  # the first that is there stands in for an image column
SEPARATORS = ",;\t|"
FORMULA_GUARD = re.compile(r"^'(?=[=+@-])")  # our own tables have it, to keep spreadsheets from running text
MOST_TITLE_ROWS = 50
MOST_BYTES = 1 << 30

Rows = Iterator[tuple[int, list[str]]]


class NoHeader(InputError):
    """The file is no table of images."""


@dataclass(frozen=True)
class Table:
    """`rows` are those below the header, by line number, each as long as the header."""

    path: Path
    header: list[str]
    rows: dict[int, list[str]]

    def column(self, headings: tuple[str, ...]) -> int | None:
        """The column with one of these headings, whatever its letter case, spaces and punctuation."""
        found = [position for position, heading in enumerate(self.header) if plain(heading) in headings]
        if len(found) > 1:
            first, second = (self.header[position] for position in found[:2])
            raise InputError(f"{self.path} has both a {first!r} and a {second!r} column: rename the one not to use")
        return found[0] if found else None

    def image_file(self, cell: str) -> str:
        return file_named(self.path.absolute().parent, cell)


def file_named(folder: Path, cell: str) -> str:
    """A cell's path from `folder`, found whichever system's slashes and accents it was typed with."""
    typed = folder / os.path.expanduser(cell)  # noqa: PTH111 - raises for no name
    portable = (unicodedata.normalize(form, str(typed).replace("\\", "/")) for form in ("NFC", "NFD"))
    return str(typed) if os.path.lexists(typed) else next(filter(os.path.lexists, portable), str(typed))


def read_table(path: Path, wanted: tuple[str, ...] = (), images: tuple[str, ...] = IMAGE_HEADINGS) -> Table:
    """The header is the first row with one of the `images` headings and another, if possible a `wanted` one."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES >> 30} GiB, too large for a CSV list of images")
    return parse_table(path, read_text(path), wanted, images)


def parse_table(path: Path, text: str, wanted: tuple[str, ...], images: tuple[str, ...]) -> Table:
    """As `read_table`, from the file's text."""
    candidates = []
    for separator in SEPARATORS:
        top = csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=separator, skipinitialspace=True)
        for row in islice(top, MOST_TITLE_ROWS):
            headings = set(map(plain, row))
            if sum(map(bool, row)) > 1 and headings.intersection(images):
                candidates.append((headings.isdisjoint(wanted), top.line_num, separator, [h.strip() for h in row]))
    if not candidates:
        raise NoHeader(f"{path} has no header row with an 'image' column: start it with a line such as image,label")
    _, line, separator, header = min(candidates)
    return Table(path, header, dict(_rows(path, text, separator, header, line)))


def _rows(path: Path, text: str, separator: str, header: list[str], below: int) -> Rows:
    lines = islice(io.StringIO(text, newline=""), below, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = below + 1
    try:
        for row in reader:
            cells = [FORMULA_GUARD.sub("", cell.strip()) for cell in row]
            if any(cells[len(header) :]):
                raise InputError(f"{path}, line {line}: more cells than columns. Quote any that holds {separator!r}")
            if sum(cell.count(separator) for cell in cells if "\n" in cell) >= len(header) - 1:
                raise InputError(f"{path}, line {line}: a quote is not closed, and takes in the rows below")
            if any(cells) and cells != header:  # lists that were joined repeat their header
                yield line, (cells + [""] * len(header))[: len(header)]
            line = below + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Is a quote not closed?") from error


def plain(heading: str) -> str:
    """Without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())
