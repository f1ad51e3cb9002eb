"""A CSV list of images and labels, with optional columns for the split and the group."""

from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, name_some
from ..index import Split
from ..records import digest_of
from .items import Item, Source, as_text
from .labels import LABEL_HEADINGS, SeveralLabels, read_labels
from .locating import find_beside, find_in
from .names import Role, role_of
from .table import ID_HEADINGS, IMAGE_HEADINGS, NoHeader, Table, parse_table, read_table
from .tree import Exclusion, File, Folder, shared_depth


@dataclass(frozen=True)
class Row:
    line: int
    image: str
    label: str
    split: str
    group: str


def image_list(path: Path, exclusion: Exclusion) -> Source:
    """The source that a list's file describes."""
    table = read_table(path, LABEL_HEADINGS, IMAGE_HEADINGS + ID_HEADINGS)
    rows, notes = _rows(table)
    rows = [
        row for row in rows if not (exclusion.excludes(row.image.replace("\\", "/")) or exclusion.excludes(row.label))
    ]
    if not rows:
        raise InputError(f"{path} has no row with both an image and a label")
    files = find_beside(path, [(row.image, row.split, row.label) for row in rows], exclusion)
    return _source(table, {row: file for row, file in zip(rows, files, strict=True) if file}, notes)


def listed_images(file: File, folder: Folder) -> Source | None:
    """The images in `folder` that a list which was found near them labels. None if it is a table of something else."""
    try:
        content = Path(file.content).read_bytes() if isinstance(file.content, str) else file.content()
        assert isinstance(content, bytes)
        table = parse_table(Path(file.path), content.decode("utf-8-sig"), LABEL_HEADINGS, IMAGE_HEADINGS + ID_HEADINGS)
    except (NoHeader, UnicodeDecodeError, OSError):
        return None
    if table.column(("confidence",)) is not None:  # these are predictions
        return None
    image = _image_column(table)
    cells = [cells[image] for cells in table.rows.values()]
    if not any(find_in(folder, file.path, [(cell, "", "") for cell in cells], strict=False)):
        return None
    try:
        rows, notes = _rows(table)
    except SeveralLabels:
        raise
    except InputError:
        return None
    files = find_in(folder, file.path, [(row.image, row.split, row.label) for row in rows])
    if elsewhere := [row.image for row, found in zip(rows, files, strict=True) if not found]:
        notes.append(f"In {file.path!r}, but not found in {folder.path or folder.name!r}: {name_some(elsewhere)}")
    located = {row: found for row, found in zip(rows, files, strict=True) if found}
    return _source(table, located, notes) if located else None


def _image_column(table: Table) -> int:
    return next(at for at in map(table.column, (IMAGE_HEADINGS, *zip(ID_HEADINGS))) if at is not None)


def _rows(table: Table) -> tuple[list[Row], list[str]]:
    """The rows that have an image and a label, and a note on the others."""
    image, split, group = _image_column(table), table.column(("split",)), table.column(("group", "groupid"))
    other = table.column(("set", "dataset", "subset"))
    if split is None and other is not None and all(map(role_of, {cells[other] for cells in table.rows.values()})):
        split = other
    labels = read_labels(table, apart_from={image, split, group})
    rows = [
        Row(line, cells[image], labels[line], *("" if at is None else cells[at] for at in (split, group)))
        for line, cells in table.rows.items()
    ]
    incomplete = [row.image or f"line {row.line}" for row in rows if not (row.image and row.label)]
    notes = [f"Left out, for lack of an image or a label: {name_some(incomplete, 50)}"] if incomplete else []
    return [row for row in rows if row.image and row.label], notes


def _source(table: Table, files: dict[Row, File], notes: list[str]) -> Source:
    splits = _splits(_roles(table, files))
    listed: dict[str, dict[tuple[object, Split | None], Item]] = {}  # a repeated row counts once
    for row, split in splits.items():
        group = digest_of(as_text(row.group).casefold().encode()) if row.group else 0
        item = Item(files[row].path, split, files[row].content, group)
        listed.setdefault(as_text(row.label), {}).setdefault((item.content, split), item)
    if not listed:
        raise InputError(f"--exclude leaves nothing of {table.path}")
    if unused := [row.image for row in files if row not in splits]:
        notes = [*notes, f"Left out, as the list also has a test split: {name_some(unused, 50)}"]
    return Source({name: list(items.values()) for name, items in listed.items()}, notes)


def _roles(table: Table, files: dict[Row, File]) -> dict[Row, Role | None]:
    """Each row's split: as typed or, where the images lie in both train/ and test/, by its folder."""
    typed: dict[str, Role | None] = {word: role_of(word) for word in {row.split for row in files}}
    if all(role == "train" for word, role in typed.items() if word):
        return dict.fromkeys(files) if any(typed) else _roles_by_folder(files)
    for row in files:
        if typed[row.split] in (None, "unlabelled"):
            raise InputError(f"{table.path}, line {row.line}: the split must be train, test or val, not {row.split!r}")
    return {row: typed[row.split] for row in files}


def _roles_by_folder(files: dict[Row, File]) -> dict[Row, Role | None]:
    places = {row: (file.path.replace("\\", "/").rpartition("/")[0], row.label) for row, file in files.items()}
    shared = shared_depth(folder for folder, _ in set(places.values()))
    roles: dict[tuple[str, str], Role | None] = {
        (folder, label): next(filter(None, (role_of(n) for n in folder.split("/")[shared:] if n != label)), None)
        for folder, label in set(places.values())
    }
    found = set(roles.values())
    if "train" in found and len(found) > 1 and found <= {"train", "test", "val"}:
        return {row: roles[place] for row, place in places.items()}
    return dict.fromkeys(files)


def _splits(roles: dict[Row, Role | None]) -> dict[Row, Split | None]:
    """Validation rows are the test split if there is no other, and otherwise left out."""
    splits: dict[Role | None, Split | None] = {None: None, "train": "train"}
    splits["test" if "test" in roles.values() else "val"] = "test"
    return {row: splits[role] for row, role in roles.items() if role in splits}
