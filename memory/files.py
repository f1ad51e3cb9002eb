"""Stored files: written whole or not at all, and marked with a format version."""

import json
import os
from pathlib import Path
from typing import Any

from .errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` so that a crash leaves the old file or the new one. The caller holds the folder's lock."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=1).encode() + b"\n")


def read_json(path: Path, known_format: int, remedy: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        found = content["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, remedy) from error
    require_format(path, found, known_format)
    return content


def damaged(path: Path, remedy: str) -> InputError:
    return InputError(f"{path} is damaged, or was not written by AMU: {remedy}")


def require_format(path: Path, found: object, known: int) -> None:
    if found != known:
        raise InputError(f"{path} has format {found}, and this version of AMU reads format {known}: upgrade AMU")
