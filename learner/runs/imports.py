"""The user's own modules that a plug-in file imports, found without running any of them."""

import ast
import sys
from importlib.util import find_spec
from pathlib import Path

INSTALLED = {"site-packages", "dist-packages"}


def own_modules(text: str) -> list[Path]:
    """The source files of all packages that `text` imports, directly or not, but for installed ones and AMU."""
    files: dict[str, list[Path]] = {}
    waiting = _imported(text.encode())
    while waiting:
        name = waiting.pop()
        files[name] = _files(name)
        waiting |= {other for file in files[name] for other in _imported(file.read_bytes())} - files.keys()
    return [file for name in sorted(files) for file in files[name]]


def _imported(source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # loading it will explain
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return {name.partition(".")[0] for name in names} - {"amu", "__main__", *sys.stdlib_module_names}


def _files(name: str) -> list[Path]:
    if not (spec := find_spec(name)):
        return []
    places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
    own = [place for place in places if INSTALLED.isdisjoint(place.parts) and place.name]
    return sorted(
        file for place in own for file in (place.rglob("*.py") if place.is_dir() else [place]) if file.is_file()
    )
