"""Where images come from: a folder, a zip archive, a CSV list, a dataset's name, or a dataset object."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from .datasets import NAMED, from_dataset
from .folders import from_tree
from .items import Item, Source
from .lists import image_list
from .masks import remove_masks
from .tree import IMAGE_SUFFIXES, Exclusion, Folder, read_folder, read_zip

__all__ = ["NAMED", "Item", "Source", "from_dataset", "open_source"]

OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")


def open_source(source: Path | str, apart_from: Path | None = None, exclude: Sequence[str] = ()) -> Source:
    """List a source's images, without decoding them.

    `apart_from` is where the caller will write. `exclude` has patterns for files and folders to leave out, such as
    `drafts` or `*_thumb.jpg`. Raises InputError if it isn't clear how the source is meant.
    """
    path, exclusion = Path(source), Exclusion(exclude)
    if source in NAMED:
        if exclude:
            raise InputError(f"--exclude works on folders, archives and lists, and not on {source}")
        named = NAMED[str(source)]()
        if path.is_dir():
            named.notes.append(f"This is the published {source}. For the folder of that name, give ./{source}")
        return named
    if is_tree(path):
        require_apart(path, apart_from)
        tree, notes = open_tree(path, exclusion)
        notes = exclusion.notes() + notes
        found = from_tree(tree, str(source).rstrip("/"))
        found.notes[:0] = notes
        return found
    if not path.is_file():
        raise InputError(
            f"{source} does not exist: give a folder, a zip archive, a CSV list, or one of {', '.join(NAMED)}"
        )
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{source} is one image: give a folder of class folders, or a CSV list")
    if path.suffix.lower() in OTHER_ARCHIVES:
        raise InputError(f"{source} is an archive, and only zip is read: unpack it, and give the folder")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{source} is a workbook: save its list as CSV")
    found = image_list(path, exclusion)
    found.notes[:0] = exclusion.notes()
    return found


def is_tree(path: Path) -> bool:
    return path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file())


def open_tree(path: Path, exclusion: Exclusion) -> tuple[Folder, list[str]]:
    """The files of a folder or a zip archive, without those that are excluded or are masks, and notes."""
    notes: list[str] = []
    tree = read_folder(path.absolute(), exclusion, notes) if path.is_dir() else read_zip(path, exclusion)
    return tree, notes + remove_masks(tree)


def require_apart(source: Path, output: Path | None) -> None:
    if output and output.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{output} is inside {source}, where it would be read as a class: put it elsewhere")
