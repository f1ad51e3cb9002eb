"""Finding the files that a list names, also where its ids lack the folder or the extension."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from ..errors import InputError, name_some
from .items import as_text
from .masks import remove_masks
from .names import Role, mentioned_role, role_of
from .table import file_named
from .tree import Exclusion, File, Folder, read_folder, shared_depth, without_suffix

Wanted = tuple[str, str, str]  # a row's image, split and label, as typed
SEARCH_DEPTH = 4
SAMPLED_ROWS = 50


def find_beside(table: Path, rows: Sequence[Wanted], exclusion: Exclusion) -> list[File | None]:
    """Each row's file, which need not exist. None for one that is excluded.

    Paths start at the list's folder. If most are not found there, the folders beside the list are searched. If that
    fails too, the working directory is tried, where the paths of `amu predict` start, and the folder above.
    """
    home, cells = table.absolute().parent, [image for image, _, _ in rows]
    sample = cells[:: len(cells) // SAMPLED_ROWS + 1]

    def share_in(base: Path) -> float:
        return fmean(os.path.isfile(file_named(base, cell)) for cell in sample)  # noqa: PTH113 - raises for a long name

    def starting_at(base: Path) -> list[File | None]:
        files = [file_named(base, cell) for cell in cells]
        return [File(name, file) for name, file in zip(_names(cells, files), files, strict=True)]

    if (at_home := share_in(home)) >= 0.5:
        return starting_at(home)
    tree = read_folder(home, Exclusion(), [], SEARCH_DEPTH)
    remove_masks(tree)
    found = find_in(tree, table.name, rows)
    elsewhere = max(Path.cwd(), home.parent, key=share_in)
    if fmean(map(bool, found)) < 0.5 < share_in(elsewhere):
        return starting_at(elsewhere)
    if not (any(found) or at_home):
        raise InputError(
            f"the images in {table} are not found, such as {cells[0]!r}: put the list beside the images or their "
            "folder, or give paths that start at the list's folder"
        )
    located = (file or missing for file, missing in zip(found, starting_at(home), strict=True))
    return [file if file and not exclusion.excludes(file.path) else None for file in located]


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

    role_of_list: Role = next(filter(None, map(mentioned_role, reversed(table.split("/")))), "train")
    found: list[File | None] = []
    for image, split, label in rows:
        typed = posixpath.normpath(as_text(image).replace("\\", "/").casefold())
        while typed.startswith("../"):
            typed = typed.removeprefix("../")
        role, matches = role_of(split) or role_of_list, endings.get(typed, [])
        if role != "test":  # test folders often number their images anew
            matches = [match for match in matches if not _is_for_testing(match.path, typed.count("/"))]
        if strict and len(matches) > 1:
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


def _is_for_testing(path: str, typed_folders: int) -> bool:
    """Whether a folder that the list did not name makes this a test image."""
    return any(role_of(name) in ("test", "unlabelled") for name in path.split("/")[: -1 - typed_folders])


def _names(cells: Sequence[str], files: Sequence[str]) -> list[str]:
    """What the images are called in a store and a report: as typed, but without the start that absolute paths share."""
    folders = {posixpath.dirname(file) for cell, file in zip(cells, files, strict=True) if cell.startswith(("/", "~"))}
    start = shared_depth(folders) - (len(folders) == 1)
    return [
        as_text("/".join(file.split("/")[start:]) if cell.startswith(("/", "~")) else cell)
        for cell, file in zip(cells, files, strict=True)
    ]
