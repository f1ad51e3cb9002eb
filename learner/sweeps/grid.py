"""Settings as users give them, in a file and as a grid of values to try."""

import math
import tomllib
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from ...memory import InputError
from ...memory.files import read_text
from ..catalogue import BUILT_IN, is_plug_in
from ..settings import PLACE, Settings, field_name, flag, lists_numbers

Grid = dict[str, list[Any]]
PARAMS = "params."
MOST_POINTS = 10_000


def read_config(path: Path) -> tuple[Settings, Grid]:
    """A TOML file's settings, and its [grid] table. Files that it names are relative to it."""
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    table = values.pop(next((key for key in values if field_name(key) == "grid"), "grid"), {})
    if not isinstance(table, dict):
        raise InputError(f"{path}: the grid is a table, with a line such as seed = [0, 1] below [grid]")

    def located(key: str, value: Any) -> Any:
        name = field_name(key)
        if not isinstance(value, str) or value.lower() == "none":
            return value
        is_file = (name in BUILT_IN and is_plug_in(value)) or (name == "class_order" and not lists_numbers(value))
        return str(path.parent / Path(value).expanduser()) if is_file else value

    grid = {key: [located(key, value) for value in given] for key, given in as_grid(table).items()}
    return Settings.checked({key: located(key, value) for key, value in values.items()}, f"{path}: "), grid


def parse_grid(flags: Iterable[str]) -> Grid:
    """From texts such as 'threshold=0.5,0.7'. A setting that is named twice gets the values of both."""
    grid: Grid = {}
    for text in flags:
        key, _, values = text.partition("=")
        if not values.strip(", "):
            raise InputError(f"--grid {text} needs values, as in --grid threshold=0.5,0.7")
        grid.setdefault(_key(key), []).extend(value.strip() for value in values.split(",") if value.strip())
    return grid


def as_grid(table: Mapping[str, Any]) -> Grid:
    """With its keys as the settings spell them, and a list for each."""
    return {
        _key(key): list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
        for key, values in flatten(table).items()
    }


def expand(settings: Settings, grid: Grid) -> list[Settings]:
    """Every combination. Seeds change slowest, so that a sweep which is stopped early has whole comparisons."""
    if fixed := {*PLACE, "data_parallel"} & grid.keys():
        raise InputError(f"{flag(min(fixed))} is the same for all of a sweep: give it as a flag of its own")
    if not 0 < (count := math.prod(map(len, grid.values()))) <= MOST_POINTS:
        raise InputError(f"the grid has {count:,} points, and a sweep takes from 1 to {MOST_POINTS:,}")
    keys = sorted(grid, key=lambda key: key != "seed")
    points = []
    for values in product(*(grid[key] for key in keys)):
        chosen = dict(zip(keys, values, strict=True))
        params = {key.removeprefix(PARAMS): chosen.pop(key) for key in keys if key.startswith(PARAMS)}
        points.append(settings.overridden_by(Settings.checked(chosen | {"params": params}, "in the grid, ")))
    return points


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """With each parameter as a key of its own."""
    params = values.get("params", {})
    if not isinstance(params, Mapping):
        raise InputError("name each parameter, as in params.temperature")
    return {key: value for key, value in values.items() if key != "params"} | {PARAMS + k: v for k, v in params.items()}


def _key(typed: str) -> str:
    name, dot, parameter = typed.strip().partition(".")
    return field_name(name) + dot + parameter.replace("-", "_")
