"""Start, reach and stop a store's server. Ray is loaded only once the surroundings are set for it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from ..learner.host import allowed_cores
from ..memory import InputError, Memory, Store
from ..memory.files import lock
from .joining import SERVER_LOCK, joined, publish
from .private_ray import private_ray

POLL_SECONDS = 0.5


class Served(NamedTuple):
    address: str
    metrics: str | None


def serve(
    store: Path | str,
    address: str | None = None,
    ready: Callable[[Served], None] = lambda _: None,
    *,
    hosts: int = 0,
    host_folder: Path | None = None,
) -> None:
    """On a cluster, returns with the server running. Otherwise serves on a private Ray until stopped.

    `hosts` other nodes of the cluster keep copies of the shards, in `host_folder` or else their temporary folders.
    """
    store = Path(store)
    if hosts < 0 or (hosts and not address) or (host_folder and not hosts):
        raise InputError(
            "--hosts takes a number of nodes, and needs a cluster's --address; --host-folder needs --hosts"
        )
    Store(store).close()
    with ExitStack() as stack:
        if address:
            stack.enter_context(joined(store, address))
        else:
            stack.enter_context(lock(store / SERVER_LOCK, if_taken=f"{store} is already being served"))
            access = stack.enter_context(private_ray(allowed_cores(), metrics=True))
        from .hosts import other_nodes
        from .server import find_server, metrics_address, start_hosts, start_memory

        other_nodes(hosts)  # before anything is started
        start_hosts(store, start_memory(store, named=True), hosts, host_folder)
        if address:
            return ready(Served(address, metrics_address()))
        stack.enter_context(publish(store, access))
        ready(Served(access.address, metrics_address()))
        while find_server(store):
            time.sleep(POLL_SECONDS)


@contextmanager
def connect(store: Path | str, address: str | None = None) -> Iterator[Memory]:
    """A `Memory` whose calls go to the store's server: on the cluster at `address`, or else its private one."""
    with _server(Path(store), address) as actor:
        from .remote_memory import RemoteMemory

        memory = RemoteMemory(actor)
        try:
            yield cast(Memory, memory)
        finally:
            memory.release()


def stop(store: Path | str, address: str | None = None) -> None:
    with _server(Path(store), address) as actor:
        from .calls import Call, WorkerLost

        with suppress(WorkerLost):  # the answer that is expected
            Call(actor.retire.options(max_task_retries=0).remote()).result()


@contextmanager
def _server(store: Path, address: str | None) -> Iterator[Any]:
    with joined(store, address):
        from .server import find_server

        if not (actor := find_server(store)):
            raise InputError(f"that Ray has no server for {store.resolve()}: start one with 'amu memory serve'")
        yield actor
