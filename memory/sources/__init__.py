"""Where images come from: class folders, a CSV list, a dataset's name, or a dataset object."""

from pathlib import Path

from ..errors import InputError
from .datasets import NAMED, from_dataset
from .folders import class_folders
from .items import Item, Source
from .lists import image_list

__all__ = ["NAMED", "Item", "Source", "from_dataset", "open_source"]


def open_source(source: Path | str, apart_from: Path | None = None) -> Source:
    """List a source's images. `apart_from` is where the caller will write."""
    path = Path(source)
    if source in NAMED:
        named = NAMED[str(source)]()
        if path.is_dir():
            named.notes.append(f"This is the published {source}. For the folder of that name, give ./{source}")
        return named
    if path.is_file():
        return image_list(path)
    if not path.is_dir():
        raise InputError(
            f"{source} does not exist: give a folder of class folders, a CSV list, or one of {', '.join(NAMED)}"
        )
    if apart_from and apart_from.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{apart_from} is inside {source}, where it would be read as a class: put it elsewhere")
    return class_folders(path.absolute())
