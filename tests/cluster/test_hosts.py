"""Copies of a store's shards on other nodes, which see none of its files."""

import sys

import numpy as np
import pytest
from helpers import wait_until, write_class
from nodes import LOOPBACK_WORKER, can_isolate, start_worker, titled

from amu.cluster import connect, serve, stop
from amu.cluster.hosts import shards_of
from amu.cluster.private_ray import private_ray
from amu.cluster.remote_memory import spread
from amu.memory import InputError, Memory, Rules, Run, Store, forget, ingest, open_source
from amu.memory.store import SHARDS


def drawn(memory, classes):
    task, _ = next(iter(Run(memory, Rules([list(classes)]))))
    images = task.draw(dict.fromkeys(classes, 5)).images
    return images.ids.tolist(), images.pixels(16).tobytes(), memory.usage(task.run, 0)


@pytest.mark.skipif(not can_isolate(), reason="needs unshare, and the right to make namespaces")
@pytest.mark.slow
def test_hosts_send_the_bytes_follow_ingests_may_be_lost_and_end_with_the_server(store, tmp_path, tmp_path_factory):
    write_class(tmp_path / "more/train/g", 20, 0)
    with private_ray(cpus=0) as head:
        import ray

        start = [sys.executable, "-c", LOOPBACK_WORKER, head.address]
        workers = []
        try:
            for _ in range(2):  # in turn, or they would choose the same sockets
                workers.append(start_worker(start, tmp_path, tmp_path_factory.mktemp("home")))
                wait_until(lambda: len(ray.nodes()) == 1 + len(workers))
            with pytest.raises(InputError, match="the cluster has 2"):
                serve(store, head.address, hosts=3)
            with pytest.raises(InputError, match=r"can't start host 1.*/no/such"):
                serve(store, head.address, hosts=2, host_folder="/no/such")
            for _ in range(2):
                serve(store, head.address, hosts=2)
            with pytest.raises(InputError, match="another number of hosts"):
                serve(store, head.address, hosts=1)

            with connect(store) as near, connect(store) as far, Memory(store) as plain:
                far._store = None  # as on any other node

                def total(key):
                    return sum(host[key] for host in near.stats()["hosts"])

                wait_until(lambda: total("samples") == 150)
                assert [host["shards"] for host in near.stats()["hosts"]] == [[0, 1, 2, 3], [4, 5, 6, 7]]
                ingest(store, open_source(tmp_path / "more"))
                wait_until(lambda: total("samples") == 170)
                expected = drawn(plain, "gfedcba")
                assert drawn(near, "gfedcba") == drawn(far, "gfedcba") == expected
                wait_until(lambda: total("samples_sent") == 35)
                assert all(host["samples_sent"] for host in near.stats()["hosts"])

                workers[0].kill()
                assert drawn(far, "gfedcba") == expected
            stop(store, head.address)
            wait_until(lambda: not titled(workers[1], "HostActor"))
            assert forget(store, ["a"]) == {"a": 25}
        finally:
            for worker in workers:
                worker.kill()


def test_hosts_need_a_cluster(amu, store):
    status, _, said = amu("memory", "serve", store, "--hosts", 2)
    assert (status, "needs a cluster's --address" in said) == (2, True)


@pytest.mark.parametrize("hosts", [1, 2, 3, 5, 11])
def test_every_shard_has_a_host_and_a_draw_is_spread_evenly(hosts):
    by_shard = {shard: [n for n in range(hosts) if shard in shards_of(n, hosts)] for shard in range(SHARDS)}
    ids = {f"class {number}": np.arange(5) for number in range(2000)}
    parts = spread(ids, by_shard)
    assert sorted(name for part in parts.values() for name in part) == sorted(ids)
    assert all(host in by_shard[Store.shard_number(name)] for host, part in parts.items() for name in part)
    assert max(map(len, parts.values())) < 1.25 * len(ids) / hosts
