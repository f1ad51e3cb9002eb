"""A store's server and its statistics, used as several jobs would."""

import ipaddress
import json
import os
import re
import runpy
import signal
import subprocess
import urllib.request

import psutil
import pytest
from helpers import AMU, ROOT, flags, outcome, quick_run, wait_until

from amu.cluster import connect
from amu.cluster.private_ray import private_ray
from amu.memory import AccessDenied, InputError, Memory, Rules, Run, forget


def command(*arguments):
    return subprocess.run([AMU, *map(str, arguments)], capture_output=True, text=True, timeout=90)


def test_statistics_at_rest_agree_with_the_results(amu, store, tmp_path):
    tasks = quick_run(store, tmp_path / "[b]limited", access_limit=1).tasks
    stats = json.loads(amu("memory", "stats", store, "--json")[1])
    for name, entry in stats["classes"].items():
        swaps = sum(name in task.swapped for task in tasks)
        assert [entry[key] for key in ("train", "test", "accesses", "samples_read")] == [20, 5, swaps, 6 * swaps]
    assert sum(shard["bytes"] for shard in stats["shards"]) == 150 * (16 * 16 * 3 + 10)
    (run,) = stats["runs"].values()
    assert (run["task"], run["accesses_left"], run["samples_left"]) == (3, 0, None)
    assert run["denials"] == sum(len(task.denied) for task in tasks) > 0
    assert 0 < stats["draw_ms"]["p50"] <= stats["draw_ms"]["p99"]
    assert re.search(rf"\[b\]limited +3/3 +{run['accesses']} +{run['samples_read']} ", amu("memory", "stats", store)[1])


def test_watching_follows_a_run_in_another_process(store):
    watcher = subprocess.Popen([AMU, "memory", "stats", store, "--watch", "--json"], stdout=subprocess.PIPE)
    with watcher, Memory(store) as memory:
        readings = (json.loads(line)["classes"]["a"]["samples_read"] for line in watcher.stdout)
        assert next(readings) == 0
        next(iter(Run(memory, Rules([["a"]]))))[0].draw({"a": 7})
        assert next(filter(None, readings)) == 7
        watcher.terminate()
    assert watcher.returncode == 0


@pytest.mark.slow
def test_a_private_server_is_shared_survives_a_kill_and_stops(store, reference, tmp_path):
    server = psutil.Popen([AMU, "memory", "serve", store], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        printed = "".join(server.stdout.readline() for _ in range(6))
        address, metrics = (re.search(pattern, printed)[1] for pattern in (r"--address (\S+)", r"(http://\S+)"))
        assert (store / ".server.json").stat().st_mode & 0o077 == 0
        job = subprocess.Popen([AMU, "run", store, "--out", tmp_path / "out", "--address", address, *flags()])
        with connect(store) as memory:
            task, _ = next(iter(Run(memory, Rules([["a", "b"], ["c"]], access_limit=1), "mine")))
            first = task.draw({"a": 4, "b": 4})
            memory.close()  # which must not close the server's store
            with pytest.raises(AccessDenied):
                task.read_class("c")
            assert job.wait(90) == 0
            assert outcome(tmp_path / "out") == outcome(reference)

            def exported():
                token = json.loads((store / ".server.json").read_text())["token"]
                request = urllib.request.Request(metrics, headers={"Authorization": f"Bearer {token}"})
                with urllib.request.urlopen(request) as page:
                    return re.findall(
                        r'^ray_amu_samples_read_total\{.*run="mine".*\} (\S+)', page.read().decode(), re.M
                    )

            wait_until(lambda: exported() == ["4.0"])
            processes = server.children(recursive=True)
            for socket in (socket for process in processes for socket in process.net_connections("inet")):
                assert ipaddress.ip_address(socket.laddr.ip.removeprefix("::ffff:")).is_loopback
            (actor,) = (process for process in processes if "MemoryActor" in " ".join(process.cmdline()))
            actor.kill()
            assert task.draw({"a": 4, "b": 4}, index=0).images.ids.tolist() == first.images.ids.tolist()
            assert (first.denied, memory.usage("mine", 0)) == (["b"], {"a": 4})
        with pytest.raises(InputError, match="in use"):
            forget(store, ["a"])
        assert "already being served" in command("memory", "serve", store).stderr
        assert command("memory", "stop", store).returncode == 0
        assert forget(store, ["a"]) == {"a": 25}
        assert (server.wait(30), "retire" in (said := server.stdout.read()), said[-9:]) == (0, False, "Stopped.\n")
    finally:
        if server.poll() is None:
            os.kill(server.pid, signal.SIGTERM)


@pytest.mark.slow
def test_on_a_cluster_the_server_outlives_the_command_that_started_it(store):
    with private_ray(cpus=1) as cluster:  # the commands inherit its token
        where = [store, "--address", cluster.address]
        assert "no server for" in command("memory", "stats", *where).stderr
        assert command("memory", "serve", *where).returncode == 0
        with connect(store) as memory:
            next(iter(Run(memory, Rules([["a"]]))))[0].draw({"a": 2})
        assert json.loads(command("memory", "stats", *where, "--json").stdout)["classes"]["a"]["samples_read"] == 2
        assert command("memory", "stop", *where).returncode == 0
        assert forget(store, ["a"]) == {"a": 25}
    assert "no Ray answers" in command("memory", "stats", *where).stderr


def test_the_plain_loop_example_swaps_within_its_limit(tmp_path, monkeypatch):
    example = ROOT / "examples" / "plain_loop.py"
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example))
    with Memory("digits-store") as memory:
        (run,) = memory.stats()["runs"].values()
    assert 0 < run["accesses"] <= 3 * 4
    assert run["samples_read"] == 6 * run["accesses"]
    assert len(example.read_text().splitlines()) < 40
