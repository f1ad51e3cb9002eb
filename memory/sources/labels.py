"""Each row's label in a list: from a label column, or from a column of 0 and 1 for each class."""

import re
from collections.abc import Collection

from ..errors import InputError, name_some
from .table import ID_HEADINGS, Table, plain

LABEL_HEADINGS = ("label", "labels", "class", "classname", "category")
OTHER_LABEL_HEADINGS = ("labelname", "classid", "target", "species", "breed", "diagnosis", "tags")
FLAGS = {"1": True, "1.0": True, "1,0": True, "true": True, "yes": True}
FLAGS |= dict.fromkeys(["0", "0.0", "0,0", "-1", "false", "no", ""], False)


class SeveralLabels(InputError):
    def __init__(self, table: Table, line: int, labels: list[str]) -> None:
        super().__init__(
            f"{table.path}, line {line}: the image has the labels {name_some(labels)}, but it can have only one. For "
            "labels that occur together, use 'amu categories'"
        )


def read_labels(table: Table, apart_from: Collection[int | None]) -> dict[int, str]:
    """The label on each line, which may be empty. The columns `apart_from` hold something else."""
    column = table.column(LABEL_HEADINGS)
    column = table.column(OTHER_LABEL_HEADINGS) if column is None else column
    if column is None and (flags := _flag_columns(table, apart_from)):
        found = {
            line: [table.header[at] for at in flags if FLAGS[cells[at].casefold()]]
            for line, cells in table.rows.items()
        }
    else:
        if column is None:
            raise InputError(
                f"{table.path} has no 'label' column among {name_some(table.header, 8)}: rename the one to use"
            )
        typed = {cells[column] for cells in table.rows.values()}
        meant = {cell: _labels_in(cell, r"\s*[,;|]\s*", typed) for cell in typed}
        spaced = {cell: parts for cell in typed if len(parts := _labels_in(cell, r"\s+", typed)) > 1}
        if len(spaced) > 1 and plain(table.header[column]) in ("labels", "tags"):  # one may be a bell pepper
            meant |= spaced
        found = {line: meant[cells[column]] for line, cells in table.rows.items()}
    for line, labels in found.items():
        if len(labels) > 1:
            raise SeveralLabels(table, line, labels)
    return {line: "".join(labels) for line, labels in found.items()}


def _flag_columns(table: Table, apart_from: Collection[int | None]) -> list[int]:
    """The columns of yes and no, if there are several. Beside columns of anything else, each row must have one yes."""
    others = [
        at
        for at, heading in enumerate(table.header)
        if heading and at not in apart_from and plain(heading) not in (*ID_HEADINGS, "unlabeled", "unlabelled")
    ]
    rows = table.rows.values()
    flags = [at for at in others if all(cells[at].casefold() in FLAGS for cells in rows)]
    one_each = all(sum(FLAGS[cells[at].casefold()] for at in flags) == 1 for cells in rows)
    return flags if len(flags) > 1 and (flags == others or one_each) else []


def _labels_in(cell: str, separators: str, typed: set[str]) -> list[str]:
    """A cell has several labels if it is a list in brackets, or joins labels that other rows have alone."""
    if cell.startswith("[") and cell.endswith("]"):
        quoted = [double or single for double, single in re.findall(r"\"([^\"]*)\"|'([^']*)'", cell)]
        return quoted or [label.strip() for label in cell[1:-1].split(",") if label.strip()]
    parts = re.split(separators, cell)
    return parts if typed.issuperset(parts) else [cell]
