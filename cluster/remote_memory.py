"""The client of a memory actor. The actor permits each read, and the bytes come from the nearest copy."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import ray

from ..memory import InputError, Samples, Store
from ..memory.reading import Permit, Reader
from ..memory.records import Ids
from .calls import Call, Remote

HOSTS_SECONDS = 5.0  # how long it goes by one list of hosts


class RemoteMemory(Reader, Remote):
    """On the store's node it reads the files. Elsewhere it asks the hosts, and the actor for what they can't give."""

    def __init__(self, actor: Any) -> None:
        super().__init__(actor)
        self._hosts: dict[int, list[Any]] = {}  # by shard
        self._hosts_until = 0.0

    def release(self) -> None:
        """Close the store's files, if it has opened them."""
        if store := vars(self).pop("_store", None):
            store.close()

    @cached_property
    def _store(self) -> Store | None:
        node, path = self.home()
        with suppress(InputError, OSError):  # another user's, or outside this container
            if node == ray.get_runtime_context().get_node_id():
                return Store(path)
        return None

    def _fetch(self, permit: Permit) -> Samples:
        if self._store:
            return self._store.fetch(permit.split, permit.ids)
        by_host = spread(permit.ids, self._current_hosts())
        if by_host.keys() <= {None}:
            return self.fetch(permit.split, permit.ids)

        calls = {host: Call(host.fetch.remote(permit.split, ids)) for host, ids in by_host.items() if host}
        # A large answer crosses the network only once it is asked for, so ask for all at once.
        ray.wait([call.reference for call in calls.values()], num_returns=len(calls))
        parts: dict[str, Samples] = {}
        for host, ids in by_host.items():
            samples = self._answer(calls[host], host) if host else None
            if samples is None:
                samples = self.fetch(permit.split, ids)
            parts |= samples.divide(Permit(permit.split, ids).counts)
        return Samples.joined([parts[name] for name in permit.ids])

    def _answer(self, call: Call, host: Any) -> Samples | None:
        try:
            return call.result()
        except OSError:  # which a lost worker is too
            others = {shard: [each for each in hosts if each != host] for shard, hosts in self._hosts.items()}
            self._hosts = {shard: hosts for shard, hosts in others.items() if hosts}
            return None

    def _current_hosts(self) -> dict[int, list[Any]]:
        if time.monotonic() > self._hosts_until:
            self._hosts, self._hosts_until = self.hosts_by_shard(), time.monotonic() + HOSTS_SECONDS
        return self._hosts


def spread(ids: Mapping[str, Ids], hosts_by_shard: Mapping[int, list[Any]]) -> dict[Any, dict[str, Ids]]:
    """The classes to ask each host for, as evenly as their shards allow. Those that no host has are under None."""
    holders = {name: hosts_by_shard.get(Store.shard_number(name)) or [None] for name in ids}
    by_host: dict[Any, dict[str, Ids]] = defaultdict(dict)
    images = Counter[Any]()
    for name in sorted(ids, key=lambda name: len(holders[name])):
        # Ties fall at random, so that clients with small requests don't all ask the same host.
        host = min(random.SystemRandom().sample(holders[name], len(holders[name])), key=images.__getitem__)
        by_host[host][name] = ids[name]
        images[host] += len(ids[name])
    return by_host
