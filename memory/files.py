"""Stored files: written whole or not at all, marked with a format version, and locked while in use."""

import fcntl
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from .errors import InputError


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replace `path` so that a crash leaves the old file or the new one. The caller holds the folder's lock."""
    partial = path.with_name(f".{path.name}.partial")
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    replace_durably(partial, path)


def replace_durably(new: Path, path: Path) -> None:
    new.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def lock(path: Path, *, shared: bool = False, if_taken: str | None = None) -> IO[bytes]:
    """Held until the file is closed or its process dies. Waits, unless there is a message to raise `if_taken`."""
    file = path.open("rb" if path.exists() and not os.access(path, os.W_OK) else "ab")  # a reader may not write
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (fcntl.LOCK_NB if if_taken else 0))
    except BlockingIOError:
        file.close()
        raise InputError(if_taken) from None
    return file


def remove_own(files: Iterable[Path], folders: Iterable[Path] = ()) -> None:
    """Remove files that we wrote, and then those of `folders` that are empty: users may keep their own files there."""
    for file in list(files):
        file.unlink(missing_ok=True)
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def named_like(folder: Path, pattern: str) -> list[Path]:
    """The files in `folder` whose names match a regular expression, and what `write_atomically` left of such files."""
    own = re.compile(rf"{pattern}|\.{pattern}\.partial")
    return sorted(path for path in folder.glob("*") if own.fullmatch(path.name) and path.is_file())


def file_stamp(file: Path) -> tuple[int, ...]:
    """Differs whenever the file is replaced or written to. Empty if there is none."""
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_mtime_ns, status.st_size


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from error


def write_json(path: Path, content: dict[str, Any], mode: int = 0o666) -> None:
    write_atomically(path, json.dumps(content, indent=1).encode() + b"\n", mode)


def read_json(path: Path, known_format: int, remedy: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        found = content["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, remedy) from error
    require_format(path, found, known_format)
    return content


def safetensors_metadata(content: bytes) -> dict[str, str]:
    """From a file's bytes. The library reads it only from a path."""
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]


def damaged(path: Path, remedy: str) -> InputError:
    return InputError(f"{path} is damaged, or was not written by AMU: {remedy}")


def require_format(path: Path, found: object, known: int) -> None:
    if found != known:
        remedy = "make it again" if isinstance(found, int) and found < known else "upgrade AMU"
        raise InputError(f"{path} has format {found}, and this version of AMU reads format {known}: {remedy}")
