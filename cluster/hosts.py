"""Actors on other nodes that serve copies of a store's shards. The store stays the truth, and they only add speed."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import Any

import ray

from ..memory import ClassIndex, InputError, Samples
from ..memory.copies import Copy
from ..memory.index import SPLITS, Split
from ..memory.records import Ids
from ..memory.store import SHARDS
from .calls import Remote, WorkerLost, on_node

REPORT_SECONDS = 2.0
PARCEL_BYTES = 16 << 20


class HostActor:
    """It copies in a thread of its own, and reports to the memory actor, through which readers find it."""

    def __init__(self, memory: Any, number: int, shards: list[int]) -> None:
        self._memory, self._number, self._shards = Remote(memory), number, shards
        self._handle = ray.get_runtime_context().current_actor
        self._state, self._samples_sent, self._bytes_sent = "copying", 0, 0

    def start(self, folder: Path | None) -> None:
        """Apart from the constructor, whose errors reach the driver only as a dead actor."""
        self._copy = Copy(folder)
        threading.Thread(target=self._follow, daemon=True).start()

    def fetch(self, split: Split, ids: Mapping[str, Ids]) -> Samples | None:
        """None if it has not copied them all yet."""
        if (samples := self._copy.fetch(split, ids)) is not None:
            self._samples_sent += len(samples)
            self._bytes_sent += len(samples.packed)
        return samples

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def status(self) -> dict[str, Any]:
        """An entry of `hosts` in the statistics."""
        return {
            "address": ray.util.get_node_ip_address(),
            "shards": self._shards,
            "state": self._state,
            "samples": self._copy.images,
            "bytes": self._copy.size,
            "samples_sent": self._samples_sent,
            "bytes_sent": self._bytes_sent,
        }

    def _follow(self) -> None:
        """Until the server is gone. After a failure, it goes on with the images that it still lacks."""
        copied = None
        with suppress(WorkerLost):
            while True:
                try:
                    if news := self._memory.index_of(self._shards, unless=copied):
                        self._state = "copying"
                        versions, classes = news
                        for name, index in classes.items():
                            self._copy_class(name, index)
                        self._state, copied = "ready", versions
                except (OSError, InputError) as error:
                    if isinstance(error, WorkerLost):
                        raise
                    self._state = f"stopped copying: {error}"
                self._report()
                time.sleep(REPORT_SECONDS)
        ray.kill(self._handle)

    def _copy_class(self, name: str, index: ClassIndex) -> None:
        at_once = max(1, PARCEL_BYTES * len(index) // index.size)
        for split in SPLITS:
            lacking = self._copy.lacking(name, split, index.ids(split))
            for start in range(0, len(lacking), at_once):
                self._copy.add(name, split, self._memory.parcel(name, split, lacking[start : start + at_once]))
                self._report()

    def _report(self) -> None:
        self._memory.report_host(self._number, self._handle, self.status())


def shards_of(number: int, hosts: int) -> list[int]:
    """Each host has an equal stretch of the shards. One that lies in two stretches evens out their hosts' traffic."""
    return list(range(number * SHARDS // hosts, ceil((number + 1) * SHARDS / hosts)))


def other_nodes(count: int) -> list[str]:
    """All live nodes but this one. Raises InputError unless there are `count` of them."""
    here = ray.get_runtime_context().get_node_id()
    nodes = sorted(node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != here)
    if len(nodes) < count:
        raise InputError(f"--hosts {count} needs as many nodes besides the store's, and the cluster has {len(nodes)}")
    return nodes


def start_host(memory: Any, number: int, hosts: int, node: str, folder: Path | None, **naming: Any) -> None:
    """Returns once it has begun to copy."""
    options = {"num_cpus": 0, "scheduling_strategy": on_node(node), **naming}
    actor: Any = ray.remote(HostActor).options(**options).remote(memory, number, shards_of(number, hosts))
    try:
        Remote(actor).start(folder)
    except OSError as error:
        ray.kill(actor)
        raise InputError(f"can't start host {number + 1}: {error}") from error
