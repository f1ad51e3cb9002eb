"""A CSV list of images and labels, with optional columns for the split and the group."""

from pathlib import Path

from ..errors import InputError, name_some
from ..index import Split
from ..records import digest_of
from .items import TEST_NAMES, TRAIN_NAMES, Item, Source, as_text
from .table import IMAGE_HEADINGS, Table, read_table

LABEL_HEADINGS = ("label", "labels", "class", "classname", "category")


def image_list(path: Path) -> Source:
    table = read_table(path, LABEL_HEADINGS)
    columns = [table.column(names) for names in (IMAGE_HEADINGS, LABEL_HEADINGS, ("split",), ("group", "groupid"))]
    if columns[1] is None:
        raise InputError(f"{path} has no 'label' column among {name_some(table.header, 8)}: rename the one to use")
    rows = {line: ["" if at is None else cells[at] for at in columns] for line, cells in table.rows.items()}
    incomplete = [image or f"line {line}" for line, (image, label, *_) in rows.items() if not (image and label)]
    rows = {line: row for line, row in rows.items() if row[0] and row[1]}
    splits = _splits(table, {line: row[2].casefold() for line, row in rows.items()})

    listed: dict[str, dict[tuple[str, Split | None], Item]] = {}  # a repeated row counts once
    for line, (image, label, _, group) in rows.items():
        if line in splits:
            group_hash = digest_of(as_text(group).casefold().encode()) if group else 0
            file = table.image_file(image)
            item = Item(as_text(image), splits[line], file, group_hash)
            listed.setdefault(as_text(label), {}).setdefault((file, item.split), item)
    if not listed:
        raise InputError(f"{path} has no row with both an image and a label")
    left_out = {
        "Left out, for lack of an image or a label": incomplete,
        "Left out, as the list also has a test split": [rows[line][0] for line in rows if line not in splits],
    }
    notes = [f"{reason}: {name_some(names, 50)}" for reason, names in left_out.items() if names]
    return Source({name: list(items.values()) for name, items in listed.items()}, notes)


def _splits(table: Table, typed: dict[int, str]) -> dict[int, Split | None]:
    """Each row's split. Validation rows are the test split if there is no other, and otherwise left out."""
    words = set(typed.values())
    if words <= {"", *TRAIN_NAMES}:
        return dict.fromkeys(typed)
    for line, word in typed.items():
        if word not in TRAIN_NAMES + TEST_NAMES:
            raise InputError(f"{table.path}, line {line}: the split must be train, test or val, not {word!r}")
    tests = TEST_NAMES[:2] if words & set(TEST_NAMES[:2]) else TEST_NAMES
    return {
        line: "train" if word in TRAIN_NAMES else "test" for line, word in typed.items() if word in TRAIN_NAMES + tests
    }
