"""The files of a folder or a zip archive, as one kind of tree."""

import os
import re
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cached_property, partial
from itertools import islice, takewhile
from mimetypes import guess_type
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, name_some
from ..index import Split
from .items import Content, Item, as_text

SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".bmp", ".tif", ".tiff"}
IMAGE_SUFFIXES |= {".gif", ".ppm", ".pgm", ".pbm", ".pnm"}
MOST_ZIP_FILES, LARGEST_ZIP_FILE, MOST_INFLATION, DEEPEST_ZIP = 2_000_000, 1 << 30, 100, 100


class File(NamedTuple):
    """`path` starts at the tree's root."""

    path: str
    content: Content

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return self.path[len(without_suffix(self.path)) :].lower()

    def item(self, split: Split | None = None) -> Item:
        return Item(self.path, split, self.content)

    def may_be_image(self) -> bool:
        """False if its name says that it is something else."""
        return self.suffix in IMAGE_SUFFIXES or (guess_type(self.name)[0] or "image").startswith("image")

    def is_image(self) -> bool:
        return self.suffix in IMAGE_SUFFIXES or (self.may_be_image() and self.item().opened(lambda _: True) is True)


@dataclass(eq=False)
class Folder:
    """`path` starts at the tree's root, where it is empty. `name` is never empty."""

    name: str
    path: str = ""
    files: list[File] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)

    def below(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def all_files(self) -> list[File]:
        return [file for folder in self.walk() for file in folder.files]

    @cached_property
    def has_images(self) -> bool:
        return self.has_own_images or any(folder.has_images for folder in self.folders)

    @property
    def has_own_images(self) -> bool:
        return any(map(File.is_image, self.files))

    @property
    def image_folders(self) -> list["Folder"]:
        return [folder for folder in self.folders if folder.has_images]

    def is_flat(self) -> bool:
        """Whether it has images directly, and at least as many of them as in its folders."""
        loose = sum(map(File.is_image, self.files))
        inner = (file for folder in self.image_folders for file in folder.all_files() if file.may_be_image())
        return loose > 0 and len(list(islice(inner, loose + 1))) <= loose


class Exclusion:
    """The patterns of --exclude. Each is held against every run of names in a path, whatever their letter case."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        if isinstance(patterns, str):
            patterns = [patterns]
        self._patterns = {
            typed: re.compile(translate(as_text(typed).replace("\\", "/").removeprefix("./").strip("/")), re.IGNORECASE)
            for typed in patterns
        }
        self._unused, self._excluded = set(patterns), dict[str, None]()

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def excludes(self, path: str) -> bool:
        if not self._patterns:
            return False
        parts = path.split("/")
        runs = ["/".join(parts[start:end]) for end in range(len(parts), 0, -1) for start in range(end)]
        if matched := {typed for typed, pattern in self._patterns.items() if any(map(pattern.match, runs))}:
            self._unused -= matched
            self._excluded[path] = None
        return bool(matched)

    def notes(self) -> list[str]:
        """What was left out. A pattern that matched nothing is refused, as its images would be learned unnoticed."""
        if self._unused:
            raise InputError(f"--exclude {name_some(sorted(self._unused))} matches nothing in the source")
        return [f"Left out by --exclude: {name_some(self._excluded)}"] if self._excluded else []


def without_suffix(path: str) -> str:
    stem, _, suffix = path.rpartition(".")  # many times faster than a Path
    return stem if stem and "/" not in suffix else path


def shared_depth(folders: Iterable[str]) -> int:
    """How many names at their start these paths have in common."""
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def read_folder(root: Path, exclusion: Exclusion, notes: list[str], depth: int | None = None) -> Folder:
    """The visible files under `root`, down to `depth` folders. `notes` gets the links that were skipped."""
    loops: list[str] = []

    def fill(folder: Folder, location: str, above: list[Path]) -> Folder:
        with os.scandir(location) as entries:
            visible = sorted((entry for entry in entries if _is_visible(entry.name)), key=lambda entry: entry.name)
        for entry in visible:
            path = folder.below(name := as_text(entry.name))
            if exclusion.excludes(path):
                continue
            if entry.is_symlink() and not os.path.exists(entry.path):  # noqa: PTH110 - a Path raises for a loop
                folder.files.append(File(path, entry.path))  # whoever reads it will name it as skipped
            elif entry.is_file() or (entry.is_dir() and not os.access(entry.path, os.R_OK)):
                folder.files.append(File(path, entry.path))
            elif entry.is_dir() and (depth is None or len(above) <= depth):
                real = Path(entry.path).resolve()
                if any(outer.is_relative_to(real) for outer in above):
                    loops.append(path)
                else:
                    folder.folders.append(fill(Folder(name, path), entry.path, [*above, real]))
        return folder

    tree = fill(Folder(as_text(root.resolve().name) or "/"), os.fspath(root), [root.resolve()])
    if loops:
        notes.append(f"Skipped, as it is a link back to a folder that holds it: {name_some(loops, 20)}")
    return tree


def read_zip(path: Path, exclusion: Exclusion) -> Folder:
    """The archive's visible files, which are read from it when they are needed. Nothing is unpacked."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a whole zip archive ({error}): download it again") from error
    members, turn = [member for member in archive.infolist() if not member.is_dir()], threading.Lock()
    _require_within_limits(path, members)

    def read(member: zipfile.ZipInfo) -> bytes:
        try:
            with turn, archive.open(member) as file:
                return file.read(member.file_size)
        except (zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError) as error:
            raise OSError(f"it can't be unpacked ({error})") from error

    folders = {"": Folder(as_text(path.stem))}
    for member in sorted(members, key=lambda member: member.filename.split("/")):
        parts = [part for part in re.split(r"[/\\]", _name_in_zip(member)) if part not in ("", ".")]
        if not parts or not all(map(_is_visible, parts)) or exclusion.excludes("/".join(parts)):
            continue
        folder = folders[""]
        for name in parts[:-1]:
            if (inner := folder.below(name)) not in folders:
                folders[inner] = Folder(name, inner)
                folder.folders.append(folders[inner])
            folder = folders[inner]
        folder.files.append(File(folder.below(parts[-1]), partial(read, member)))
    return folders[""]


def images_in(folder: Path | str) -> list[str]:
    """The paths of all files under `folder`, but for those that are plainly something else."""
    return [str(file.content) for file in read_folder(Path(folder), Exclusion(), []).all_files() if file.may_be_image()]


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in SYSTEM_FILES


def _name_in_zip(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without the flag that says so, and zipfile then reads them as code page 437."""
    is_flagged = member.flag_bits & 0x800
    return as_text(member.filename if is_flagged else member.filename.encode("cp437").decode(errors="surrogateescape"))


def _require_within_limits(path: Path, members: list[zipfile.ZipInfo]) -> None:
    unpacked = sum(member.file_size for member in members)
    limits = {
        "is encrypted": any(member.flag_bits & 1 for member in members),
        f"has over {MOST_ZIP_FILES:,} files": len(members) > MOST_ZIP_FILES,
        "has a file of over 1 GiB": any(member.file_size > LARGEST_ZIP_FILE for member in members),
        f"has folders over {DEEPEST_ZIP} deep": any(len(re.split(r"[/\\]", m.filename)) > DEEPEST_ZIP for m in members),
        f"unpacks to over {MOST_INFLATION} times its size": unpacked
        > max(LARGEST_ZIP_FILE, MOST_INFLATION * path.stat().st_size),
    }
    if passed := [limit for limit, is_passed in limits.items() if is_passed]:
        raise InputError(f"{path} {passed[0]}: unpack it, and give the folder")
