"""Features that the user brings, as a table with a row for each image."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...memory import InputError
from ...memory.errors import name_some
from ...memory.sources.table import IMAGE_HEADINGS, read_table
from .estimator import Views


class TableFeatures:
    """The images need not exist: their paths, relative to each table, only have to agree."""

    kind = "table"

    def __init__(self, path: Path) -> None:
        table = read_table(path)
        image = table.column(IMAGE_HEADINGS) or 0
        columns = [at for at, heading in enumerate(table.header) if heading and at != image]
        self.path, self.names = path, [table.header[at] for at in columns]
        self.rows: dict[str, Views] = {}
        commas = [row[at] for row in table.rows.values() for at in columns if "," in row[at]]
        if commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
            raise InputError(
                f"{path}: the comma in {commas[0]!r} could mark decimals or thousands: write points or none"
            )
        for line, cells in table.rows.items():
            row = np.array([_number(cells[at]) for at in columns], np.float32)
            for at in np.array(columns)[~np.isfinite(row)]:
                raise InputError(f"{path}, line {line}, column {table.header[at]!r}: {cells[at]!r} is not a number")
            if (self.rows.setdefault(os.path.realpath(table.image_file(cells[image])), row) != row).any():
                raise InputError(f"{path}, line {line}: {cells[image]!r} has other features in an earlier row")

    def transform(self, files: Sequence[str], skip: object = None) -> Views:
        """No file is read, so none is skipped."""
        if missing := [file for file in files if os.path.realpath(file) not in self.rows]:
            raise InputError(f"{self.path} has no row for {name_some(missing, 3)}")
        return np.array([self.rows[os.path.realpath(file)] for file in files])

    fit_transform = transform

    def name(self, feature: int) -> str:
        return self.names[feature]


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan
