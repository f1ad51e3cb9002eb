"""What the joined Ray's nodes can give a learner, and the wait for one that can."""

import threading
import time
from collections.abc import Callable

import ray

from ..memory import InputError
from .ray_internals import nodes_are_starting
from .resources import Node, room_for

POLL_SECONDS = 1.0
QUIET_SECONDS = 3  # an actor takes about this long to start even where there is room
AUTOSCALER_SECONDS = 15  # it looks at the demand every five
REPLACEMENT_SECONDS = 300  # for a node that was there to come back


def nodes_with(demand: Node) -> list[Node]:
    """The resources of the live nodes that could give this much, whether or not it is in use."""
    nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [node for node in nodes if all(node.get(name, 0) >= amount for name, amount in demand.items())]


def await_nodes(demand: Node, tell: Callable[[str], None]) -> list[Node]:
    """As `nodes_with`, once the autoscaler has added one if need be."""
    if not nodes_with(demand):
        request = ray.remote(lambda: None).options(**as_options(demand)).remote()
        wait = CapacityWait(demand, tell, AUTOSCALER_SECONDS)
        try:
            while not nodes_with(demand):
                wait.check()
                time.sleep(POLL_SECONDS)
        finally:
            ray.cancel(request)
    return nodes_with(demand)


def as_options(demand: Node) -> dict[str, float]:
    names = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
    return {names[name]: amount for name, amount in demand.items()}


class CapacityWait:
    """A wait for room, which Ray itself would keep up for ever and in silence. Any thread may check it."""

    def __init__(self, demand: Node, tell: Callable[[str], None], patience: float, workers: int = 1) -> None:
        """`workers` need `demand` each, at the same time."""
        self._workers = workers
        self._demand, self._tell, self._patience = demand, tell, patience
        self._since = self._hopeful_at = time.monotonic()
        self._told, self._lock = "", threading.Lock()

    def check(self) -> None:
        """Say why the wait goes on. Raises once nothing has suggested for `patience` seconds that it will end."""
        with self._lock:
            now, reason = time.monotonic(), "no node has that"
            if (room := room_for(self._demand, nodes_with({}))) >= self._workers:
                self._hopeful_at, reason = now, "other work is using the nodes that are large enough"
            elif nodes_are_starting():
                self._hopeful_at, reason = now, "the autoscaler is starting a node"
            if now - self._hopeful_at > self._patience:
                if room:
                    raise InputError(
                        f"--data-parallel {self._workers} needs {_spelled(self._demand)} for each worker, and the "
                        f"cluster has room for {room}: add a node, or change --threads or --data-parallel"
                    )
                largest = max(nodes_with({}), key=lambda node: (node.get("GPU", 0), node.get("CPU", 0)))
                raise InputError(
                    f"no node has a learner's {_spelled(self._demand)}, and none is being started. The largest has "
                    f"{_spelled(largest)}: add a node, or change --threads or --device"
                )
            if now - self._since > QUIET_SECONDS and reason != self._told:
                self._told = reason
                self._tell(f"Waiting for {_spelled(self._demand)}: {reason}.")


def _spelled(resources: Node) -> str:
    cores, gpus, memory = (resources.get(name, 0) for name in ("CPU", "GPU", "memory"))
    parts = [f"{cores:g} CPU"]
    if gpus:
        parts.append(f"{gpus:.2g} GPU")
    if memory:
        parts.append(f"{memory / 1e9:.1f} GB")
    return ", ".join(parts)
