"""A store's memory actor: a job's own, or a named one that outlives jobs and that they share."""

from pathlib import Path
from typing import Any

import ray

from ..memory import InputError, Memory
from .actors import MemoryActor
from .calls import Remote, WorkerLost, lasting_here
from .hosts import other_nodes, shards_of, start_host
from .ray_internals import exports_metrics

NAMESPACE = "amu"


def find_server(store: Path) -> Any:
    """The store's named actor, or None."""
    try:
        return ray.get_actor(_name(store), NAMESPACE)
    except ValueError:
        return None


def start_memory(store: Path, *, named: bool = False) -> Any:
    """On this node, which has the store."""
    Memory(store).close()  # an error in an actor's constructor would arrive only as its death
    shared = {"name": _name(store), "namespace": NAMESPACE, "lifetime": "detached", "get_if_exists": True}
    actor = ray.remote(MemoryActor).options(**lasting_here(), **(shared if named else {})).remote(store.resolve())
    if named:
        Remote(actor).gpus()
    return actor


def start_hosts(store: Path, memory: Any, count: int, folder: Path | None) -> None:
    """Start those of a server's `count` hosts that are not running, each on a node of its own."""
    nodes, running = other_nodes(count), {}
    for number in range(count):
        try:
            host = Remote(ray.get_actor(_host_name(store, number), NAMESPACE))
            shards, running[number] = host.status()["shards"], host.node()
        except (ValueError, WorkerLost):
            continue
        if shards != shards_of(number, count):
            raise InputError(f"the server of {store} has another number of hosts: stop it first")
    free = (node for node in nodes if node not in running.values())
    for number in range(count):
        if number not in running:
            naming = {"name": _host_name(store, number), "namespace": NAMESPACE, "lifetime": "detached"}
            start_host(memory, number, count, next(free), folder, **naming)


def metrics_address() -> str | None:
    """This node's Prometheus endpoint, if it has one."""
    (node,) = (node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    address = f"http://{node['NodeManagerAddress']}:{node['MetricsExportPort']}/metrics"
    return address if exports_metrics() else None


def _name(store: Path) -> str:
    return f"memory of {store.resolve()}"


def _host_name(store: Path, number: int) -> str:
    return f"host {number} of {store.resolve()}"
