"""Parts from a user's own file. Its text travels with the plan, so workers need no copy of it."""

import hashlib
import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...memory import InputError
from ...memory.errors import name_some
from ...memory.files import read_text
from .imports import own_modules

IMPORTS = "\n# Digest of the modules that it imports: "


def plug_in_file(name: str) -> Path:
    """The file of a part that is given as FILE.py:NAME."""
    return Path(name.rpartition(":")[0]).expanduser()


def read_plug_in(name: str, code: dict[str, str]) -> str:
    """Add the file's text to `code`. Returns the part's name without the folder, which may differ between attempts."""
    path, part = plug_in_file(name), name.rpartition(":")[2]
    text = read_text(path)
    # Workers would not have it.
    for module in re.findall(r"^\s*(?:from|import) +(\w+)", text, re.MULTILINE):
        if (path.parent / f"{module}.py").is_file() and module not in (path.stem, *sys.stdlib_module_names):
            raise InputError(f"{path.name} imports {module}.py beside it: put all your code in one file, or install it")
    if modules := own_modules(text):  # as part of the text, a change to them counts as a change of the file
        text += IMPORTS + hashlib.sha256(b"".join(map(Path.read_bytes, modules))).hexdigest()
    add_file(code, path.name, text)
    return f"{path.name}:{part}"


def add_file(code: dict[str, str], file: str, text: str) -> None:
    if code.setdefault(file, text) != text:
        raise InputError(f"two different files are called {file}: rename one")


def load_plug_in(name: str, code: Mapping[str, str]) -> Any:
    file, _, part = name.rpartition(":")
    module = _module(file, code[file])
    if not callable(found := getattr(module, part, None)):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise InputError(f"{file} has no class or function {part!r}; it defines {name_some(defined) or 'none'}")
    return found


def digests(code: Mapping[str, str]) -> dict[str, str]:
    return {file: hashlib.sha256(text.encode()).hexdigest()[:16] for file, text in code.items()}


def changed_files(earlier_digests: Mapping[str, str], code: Mapping[str, str]) -> list[str]:
    """The files whose text or imported modules differ. Folders of revision 1 recorded the text alone."""
    whole, alone = digests(code), digests({file: text.partition(IMPORTS)[0] for file, text in code.items()})
    return [file for file in code if earlier_digests.get(file, whole[file]) not in (whole[file], alone[file])]


def parameters_for(part: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `given` that `part` takes, checked against its annotations, and its plain defaults for the rest."""
    try:
        signature = inspect.signature(part, eval_str=True)
    except NameError:  # annotations that only a type checker can resolve
        signature = inspect.signature(part)
    taken = {}
    for name, parameter in signature.parameters.items():
        unchecked = parameter.annotation is parameter.empty or isinstance(parameter.annotation, str)
        if name in given:
            try:
                if unchecked:
                    taken[name] = given[name] if isinstance(parameter.default, str) else literal(given[name])
                else:
                    taken[name] = _validated(given[name], TypeAdapter(parameter.annotation))
            except ValidationError as error:
                reason = error.errors()[0]["msg"].lower()
                raise InputError(f"--params.{name} can't be {given[name]!r}: {reason}") from error
        elif isinstance(parameter.default, int | float | str | None):
            taken[name] = parameter.default
    return taken


def literal(value: Any) -> Any:
    """On a command line, numbers, true, false and none arrive as text."""
    if not isinstance(value, str):
        return value
    for number in int, float:
        with suppress(ValueError):
            return number(value)
    return {"true": True, "false": False, "none": None}.get(value.strip().lower(), value)


def _validated(value: Any, kind: TypeAdapter[Any]) -> Any:
    with suppress(ValidationError):
        return kind.validate_python(literal(value))
    return kind.validate_python(value)


def explain_failure(error: Exception, code: Mapping[str, str]) -> str:
    """The error in one line, with the last place in a user's file that it passed."""
    # From the text, as that is all that is left of a traceback from another process.
    places = re.findall(r'File "<(.+?)>", line (\d+)', "".join(traceback.format_exception(error)))
    where = next((f" ({file}, line {line})" for file, line in reversed(places) if file in code), "")
    return f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}{where}"


@cache
def _module(file: str, text: str) -> ModuleType:
    module = ModuleType(f"amu_plug_in_{digests({file: text})[file]}")
    sys.modules[module.__name__] = module  # dataclasses look their module up
    linecache.cache[f"<{file}>"] = len(text), None, text.splitlines(keepends=True), file  # for tracebacks
    try:
        exec(compile(text, f"<{file}>", "exec"), vars(module))
    except Exception as error:
        raise InputError(f"can't load {file}: {explain_failure(error, {file: text})}") from error
    return module
