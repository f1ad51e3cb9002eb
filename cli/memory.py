"""The `amu memory` commands."""

import json as json_text
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from .. import memory as long_term
from ..memory import InputError
from ..memory.stats import read_stats
from .options import Exclude

WATCH_SECONDS = 2

memory = App(name="memory", default_parameter=Parameter(negative=()))


@memory.command
def ingest(store: Path, source: str, /, *, exclude: Exclude = ()) -> None:
    """Copy images into a store that many runs can share. Images that it already holds are not added again.

    Parameters
    ----------
    store
        The store's folder, made if need be.
    source
        A folder or zip of class folders (with or without train/ and test/), a CSV list with the columns image and label
        (and, if you wish, split and group), or `digits`, `cifar10` or `cifar100`.
    """
    from .terminal import Terminal

    opened = long_term.open_source(source, apart_from=store, exclude=exclude)
    with Terminal() as display:
        display.ingesting(len(opened))
        display.ingested(long_term.ingest(store, opened, display.advance), store)


@memory.command
def stats(store: Path, /, *, json: bool = False, watch: bool = False, address: str | None = None) -> None:
    """Show what a store holds, and what its runs have read. It may be in use.

    Parameters
    ----------
    store
        The store's folder.
    json
        Print JSON, with every class and run.
    watch
        Repeat every two seconds until Ctrl-C. With --json, one line each time.
    address
        Ask the store's server on this Ray cluster, instead of reading the files.
    """
    readings = _readings(store, address)
    with suppress(*([KeyboardInterrupt] if watch else [])):
        if not json:
            from .stats_display import show

            return show(readings, watch)
        for reading in readings:
            print(json_text.dumps(reading, indent=None if watch else 1), flush=True)
            if not watch:
                break


@memory.command
def serve(store: Path, /, *, address: str | None = None, hosts: int = 0, host_folder: Path | None = None) -> None:
    """Serve a store to other jobs, from a named Ray actor.

    Parameters
    ----------
    store
        The store's folder.
    address
        The Ray cluster to leave the server running on, as HOST:PORT or `auto`. Run this on the node that has the
        store. Without it, the server runs in the foreground on a private Ray.
    hosts
        How many other nodes of the cluster keep copies of the shards, and share the work of sending images.
    host_folder
        Where they keep them: a folder on each one's local disk. Default: its temporary folder.
    """
    import shlex

    from ..cluster.joining import ACCESS_FILE
    from ..cluster.serving import Served, serve

    def ready(served: Served) -> None:
        path, where = shlex.quote(str(store.resolve())), f"--address {served.address}"
        token = "the cluster's token" if address else f"the token in {ACCESS_FILE} in the store"
        metrics = f"{served.metrics} (send {token})" if served.metrics else "install ray[default] to get them"
        print(
            f"Serving {path}. To use it:",
            f"  amu run {path} --out DIR {where}",
            f"  amu memory stats {path} {where}",
            f"  with amu.cluster.connect({str(store.resolve())!r}, {served.address!r}) as memory: ...",
            f"Prometheus metrics: {metrics}",
            f"To stop it: amu memory stop {path} {where if address else '(or Ctrl-C)'}",
            sep="\n",
            flush=True,
        )

    with suppress(*([] if address else [KeyboardInterrupt])):
        serve(store, address, ready, hosts=hosts, host_folder=host_folder)
    if not address:
        print("Stopped.")


@memory.command
def stop(store: Path, /, *, address: str | None = None) -> None:
    """Stop a store's server. Runs that were using it end, and can be resumed.

    Parameters
    ----------
    store
        The store's folder, as it was given to `serve`.
    address
        The Ray cluster that the server is on, if it is not on a private Ray.
    """
    from ..cluster import stop

    stop(store, address)
    print(f"Stopped the server of {store}.")


@memory.command
def verify(store: Path, /) -> None:
    """Check every page, checksum, index and charge of a store. The exit status is 1 if any is wrong.

    Parameters
    ----------
    store
        The store's folder.
    """
    from ..memory.store import SHARDS
    from .terminal import Terminal

    with Terminal() as display:
        display.begin("Checking", SHARDS + 1)  # and the ledger
        verdict = long_term.verify(store, display.advance)
    for fault in verdict.faults:
        print(fault)
    print(f"Images checked: {verdict.images:,}. Runs checked: {verdict.runs:,}. Faults: {len(verdict.faults):,}.")
    if verdict.faults:
        sys.exit(1)


@memory.command
def forget(
    store: Path,
    /,
    *,
    classes: Annotated[tuple[str, ...], Parameter(name="--class", consume_multiple=True)] = (),
    images: Annotated[tuple[str, ...], Parameter(name="--image", consume_multiple=True)] = (),
) -> None:
    """Remove classes or single images, and their bytes, for good. Nothing else may be using the store.

    Parameters
    ----------
    store
        The store's folder.
    classes
        Names of classes.
    images
        Image files or, where no such file exists, the paths that they had within their source.
        Every copy goes, whatever its class.
    """
    if not classes and not images:
        raise InputError("say what to forget, with --class NAME or --image FILE")
    for name, count in long_term.forget(store, classes, images).items():
        print(f"Forgot {count:,} {'image' if count == 1 else 'images'} of class {name!r}.")


def _readings(store: Path, address: str | None) -> Iterator[dict[str, Any]]:
    if address:
        from ..cluster import connect

        with connect(store, address) as server:
            while True:
                yield server.stats()
                time.sleep(WATCH_SECONDS)
    while True:
        yield read_stats(store)  # closed in between, so as not to keep `forget` out
        time.sleep(WATCH_SECONDS)
