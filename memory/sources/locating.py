"""Finding the files that a list names, also where its ids lack the folder or the extension."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, name_some
from .items import as_text
from .masks import remove_masks
from .names import mentioned_role, role_of
from .table import file_named
from .tree import Exclusion, File, Folder, read_folder, shared_depth, without_suffix

Wanted = tuple[str, str, str]  # a row's image, split and label, as typed
SEARCH_DEPTH = 4
SAMPLED_ROWS = 50


def find_beside(table: Path, rows: Sequence[Wanted], exclusion: Exclusion) -> list[File | None]:
    """Each row's file, which need not exist. None for one that is excluded.

    Paths start at the list's folder. If none is found there, they start at the working directory, as those of
    `amu predict` do, or at the folder above the list. Failing that, the folders beside the list are searched.
    """
    home, cells = table.absolute().parent, [image for image, _, _ in rows]
    sample = cells[:: len(cells) // SAMPLED_ROWS + 1]
    for base in home, Path.cwd(), home.parent:
        if any(os.path.isfile(file_named(base, cell)) for cell in sample):  # noqa: PTH113 - raises for a long name
            files = [file_named(base, cell) for cell in cells]
            return [File(name, file) for name, file in zip(_names(cells, files), files, strict=True)]
    tree = read_folder(home, Exclusion(), [], SEARCH_DEPTH)
    remove_masks(tree)
    if not any(found := find_in(tree, table.name, rows)):
        raise InputError(
            f"none of the images in {table} is found, such as {cells[0]!r}: put the list beside the images or their "
            "folder, or give paths that start at the list's folder"
        )
    located = (
        file or File(name, file_named(home, cell))
        for cell, name, file in zip(cells, _names(cells, cells), found, strict=True)
    )
    return [None if exclusion.excludes(file.path) else file for file in located]


def find_in(folder: Folder, table: str, rows: Sequence[Wanted], strict: bool = True) -> list[File | None]:
    """For each row, the image in `folder` whose path ends with its id, or None. `table` is the list's own path.

    Where several do, the row's split, the list's name and the row's label choose. If they can't, `strict` refuses.
    """
    endings: dict[str, list[File]] = defaultdict(list)
    for file in filter(File.may_be_image, folder.all_files()):
        parts = file.path.casefold().split("/")
        for start in range(len(parts)):
            whole = "/".join(parts[start:])
            for ending in {whole, without_suffix(whole)}:
                endings[ending].append(file)

    found: list[File | None] = []
    for image, split, label in rows:
        typed = posixpath.normpath(as_text(image).replace("\\", "/").casefold())
        while typed.startswith("../"):
            typed = typed.removeprefix("../")
        matches = endings.get(typed, [])
        if strict and len(matches) > 1:
            role = role_of(split) or mentioned_role(posixpath.basename(table)) or "train"
            beside = posixpath.join(posixpath.dirname(table).casefold(), typed)
            matches = [m for m in matches if m.path.casefold() == beside] or matches
            matches = [m for m in matches if role in map(mentioned_role, m.path.split("/")[:-1])] or matches
            matches = [m for m in matches if as_text(label) in m.path.split("/")[:-1]] or matches
            matches = list(filter(File.is_image, matches))
            if len(matches) > 1:
                raise InputError(
                    f"{image!r} in {table} could be {name_some(m.path for m in matches)}: write paths in the list"
                )
        found.append(matches[0] if matches else None)
    return found


def _names(cells: Sequence[str], files: Sequence[str]) -> list[str]:
    """What the images are called in a store and a report: as typed, but without the start that absolute paths share."""
    folders = {posixpath.dirname(file) for cell, file in zip(cells, files, strict=True) if cell.startswith(("/", "~"))}
    start = shared_depth(folders) - (len(folders) == 1)
    return [
        as_text("/".join(file.split("/")[start:]) if cell.startswith(("/", "~")) else cell)
        for cell, file in zip(cells, files, strict=True)
    ]
