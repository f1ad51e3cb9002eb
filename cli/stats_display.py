"""A store's statistics as tables."""

from collections.abc import Iterable, Iterator
from typing import Any

from rich.box import SIMPLE_HEAD
from rich.console import Console, Group
from rich.filesize import decimal
from rich.live import Live
from rich.table import Table

from .failure import printable

MOST_ROWS = 200
WATCHED_ROWS = 8


def show(readings: Iterator[dict[str, Any]], watch: bool) -> None:
    # Class names are text, never markup. A log has no width to keep to.
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    if not watch:
        return console.print(_tables(next(readings), MOST_ROWS))
    with Live(console=console, auto_refresh=False) as live:
        for reading in readings:
            if console.is_terminal:
                live.update(_tables(reading, WATCHED_ROWS), refresh=True)
            else:
                console.print(_tables(reading, WATCHED_ROWS))


def _tables(stats: dict[str, Any], most: int) -> Group:
    """Where rows have to be left out, unfinished runs and the classes read most come first."""
    classes = list(stats["classes"].items())
    if len(classes) > most:
        classes.sort(key=lambda entry: -entry[1]["samples_read"])
    runs = sorted(stats["runs"].values(), key=lambda run: (run["task"] == run["tasks"], run["label"]))
    train, test, size = (sum(entry[key] for _, entry in classes) for key in ("train", "test", "bytes"))
    by_class = _table(
        ["Class", "Train", "Test", "Size", "Shard", "Accesses", "Samples read"],
        [
            [printable(n), c["train"], c["test"], decimal(c["bytes"]), c["shard"], c["accesses"], c["samples_read"]]
            for n, c in classes
        ],
        most,
    )
    by_shard = _table(
        ["Shard", "Classes", "Samples", "Size", "File size"],
        [
            [number, shard["classes"], shard["samples"], decimal(shard["bytes"]), decimal(shard["file_bytes"])]
            for number, shard in enumerate(stats["shards"])
        ],
        most,
    )
    totals = ["accesses", "samples_read", "denials", "accesses_left", "samples_left"]
    by_run = _table(
        ["Run", "Task", *(key.replace("_", " ").capitalize() for key in totals), "Draw, ms"],
        [
            [
                printable(run["label"]),
                f"{run['task']}/{run['tasks']}",
                *map(run.get, totals),
                (run["draw_ms"] or {}).get("p50", ""),
            ]
            for run in runs
        ],
        most,
    )
    by_host = _table(
        ["Host", "Shards", "State", "Size", "Samples sent", "Sent"],
        [
            [
                host["address"],
                " ".join(map(str, host["shards"])),
                host["state"],
                decimal(host["bytes"]),
                host["samples_sent"],
                decimal(host["bytes_sent"]),
            ]
            for host in stats["hosts"]
        ],
        most,
    )
    summary = f"{len(classes):,} classes, {train:,} training and {test:,} test images, {decimal(size)}."
    if stats["draw_ms"]:
        summary += " Draws: " + ", ".join(f"{name} {ms:.3g} ms" for name, ms in stats["draw_ms"].items()) + "."
    tables = [by_class, by_shard, *([by_host] if stats["hosts"] else []), *([by_run] if runs else [])]
    return Group(summary, *tables[::-1]) if most == WATCHED_ROWS else Group(*tables, summary)


def _table(headings: list[str], rows: list[list[Any]], most: int) -> Table:
    rest = f"and {len(rows) - most:,} more: --json has all" if len(rows) > most else None
    table = Table(box=SIMPLE_HEAD, caption=rest, caption_justify="left", pad_edge=False, collapse_padding=True)
    for position, heading in enumerate(headings):
        table.add_column(heading, justify="right" if position else "left", overflow="fold")
    for row in rows[:most]:
        table.add_row(*_cells(row))
    return table


def _cells(row: Iterable[Any]) -> Iterator[str]:
    for value in row:
        if isinstance(value, str):
            yield value if value.isprintable() else repr(value)
        else:
            yield "no limit" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3g}"
