"""Damaged files, several users at once, forgetting, and crashes."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import crash_trials
import lmdb
import msgpack
import numpy as np
import pytest
from helpers import contents, counts, write_class
from PIL import Image

from amu.memory import InputError, Memory, Rules, Run, Store, forget, ingest, open_source, verify
from amu.memory.database import Database
from amu.memory.shard import keys


def shard_of(store, name="a"):
    with Store(store) as opened:
        return opened.shard(name).database.file


def edit(file, change):
    with closing(Database.open(file.parent, "")) as database:
        database.write(change)


def newer_engine(file):
    shutil.rmtree(file.parent)
    lmdb.open(str(file.parent), lib_version=1).close()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: os.truncate(file, file.stat().st_size // 2), "truncated"),
        (lambda file: os.truncate(file, 100), "can't open"),
        (os.remove, "missing"),
        (lambda file: edit(file, lambda txn: txn.put(b"shard", msgpack.packb([3]))), "has format 3"),
        (lambda file: edit(file, lambda txn: txn.put(b"shard", msgpack.packb([2, "other/0"]))), "another store"),
        (lambda file: edit(file, lambda txn: txn.put(b"shard", b"\xc1")), "damaged"),
        (lambda file: edit(file, lambda txn: txn.put(b"index/a", b"\x01")), "damaged"),
        (newer_engine, "restore it"),
    ],
)
def test_a_damaged_shard_is_named_and_the_others_are_still_checked(amu, store, damage, cause):
    file = shard_of(store)
    damage(file)
    status, _, error = amu("memory", "stats", store)
    assert (status, error.count("\n"), str(file) in error, cause in error) == (2, 1, True, True)
    verdict = verify(store)
    assert (len(verdict.faults), str(file) in verdict.faults[0], verdict.images > 0) == (1, True, True)


def test_a_newer_store_is_refused_and_one_without_its_manifest_is_not_emptied(data, store):
    (store / "store.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match="format 3"):
        Store(store)
    (store / "store.json").unlink()
    with pytest.raises(InputError, match="is missing"):
        ingest(store, open_source(data))


def test_verify_names_a_changed_byte_and_forgetting_that_image_repairs_the_store(amu, data, store):
    assert amu("memory", "verify", store)[:2] == (0, "Images checked: 150. Runs checked: 0. Faults: 0.\n")
    file, pixels = shard_of(store), Image.open(data / "train" / "a" / "3.png").tobytes()
    file.write_bytes(file.read_bytes().replace(pixels, bytes([pixels[0] ^ 1]) + pixels[1:]))
    status, printed, _ = amu("memory", "verify", store)
    assert (status, "'train/a/3.png' of class 'a' fails its checksum" in printed) == (1, True)
    assert amu("memory", "forget", store, "--image", "train/a/4.png")[0] == 2  # the damage must not be copied as sound
    assert amu("memory", "forget", store, "--image", "train/a/3.png")[:2] == (0, "Forgot 1 image of class 'a'.\n")
    assert (ingest(store, open_source(data)).added, verify(store).faults) == (1, [])


def test_verify_holds_the_index_against_the_records_and_reads_bad_pages_safely(store):
    file = shard_of(store)
    (key,) = keys("a", "test", np.array([min(contents(store)["a"][1])]))
    edit(file, lambda transaction: transaction.put(b"stray", b""))
    assert "in no class's index" in verify(store).faults[0]
    edit(file, lambda transaction: transaction.delete(key))
    assert "of class 'a' is missing" in verify(store).faults[0]
    edit(file, lambda transaction: transaction.put(b"about/" + key, b"\xc1"))
    assert forget(store, images=[verify(store).faults[0].split("'")[1]]) == {"a": 1}
    assert verify(store).faults == []
    content = file.read_bytes()
    file.write_bytes(content[:8192] + np.random.default_rng(0).bytes(len(content) - 8192))
    assert f"{file} is damaged" in verify(store).faults[0]


def test_forgetting_is_all_or_nothing_and_needs_the_store_to_itself(store):
    with Memory(store), pytest.raises(InputError, match="in use"):
        forget(store, ["a"])
    for mistaken in {"classes": ["a", "z"]}, {"classes": ["a"], "images": ["nowhere.png"]}:
        with pytest.raises(InputError, match="nothing was forgotten"):
            forget(store, **mistaken)
    with pytest.raises(InputError, match="as lists"):
        forget(store, "ab")
    assert forget(store, ["a"], ["test/b/0.png"]) == {"a": 25, "b": 1}
    assert counts(store) == dict.fromkeys("cdef", (20, 5)) | {"b": (20, 4)}
    assert not any(b"test/b/0.png" in path.read_bytes() for path in store.rglob("*.mdb"))


def draw_all(task):
    return sum(len(task.draw({"a": 1}, f"by {os.getpid()}", step).images) for step in range(40))


def report_draws(task, queue):
    with pytest.raises(InputError, match="an index of its own"):
        task.draw({"a": 1})
    queue.put(draw_all(task))


def test_forked_and_spawned_processes_share_one_quota(store):
    with Memory(store) as memory:
        task, _ = next(iter(Run(memory, Rules([["a"]], sample_budget=100), "shared")))
        queue = multiprocessing.get_context("spawn").Queue()
        for method in "fork", "fork", "spawn":
            multiprocessing.get_context(method).Process(target=report_draws, args=(task, queue)).start()
        assert draw_all(task) + sum(queue.get(timeout=60) for _ in range(3)) == 100
        run = memory.stats()["runs"]["shared"]
        assert (run["samples_read"], run["denials"], run["samples_left"]) == (100, 60, 0)


@pytest.mark.parametrize("elsewhere", [True, False], ids=["process", "thread"])
def test_draws_go_on_while_an_ingest_grows_the_shard(store, tmp_path, elsewhere):
    write_class(tmp_path / "more" / "a", 1200, seed=1, side=64)
    program = "import sys; from amu.memory import *; ingest(sys.argv[1], open_source(sys.argv[2]))"
    with Memory(store) as memory, ThreadPoolExecutor() as pool:
        task, _ = next(iter(Run(memory, Rules([["a"]]))))
        expected = task.draw({"a": 20}, index=0).images.pixels(16)
        if elsewhere:
            adding = pool.submit(subprocess.check_call, [sys.executable, "-c", program, store, tmp_path / "more"])
        else:
            adding = pool.submit(ingest, store, open_source(tmp_path / "more"))
        while not adding.done():
            assert (task.draw({"a": 20}, index=0).images.pixels(16) == expected).all()
        adding.result()
        assert len(memory.classes()["a"]) == 1225
    assert shard_of(store).stat().st_size > 16 << 20


def test_a_killed_readers_slot_is_freed(store):
    program = (
        "import os, sys, amu.memory as m\nwith m.Store(sys.argv[1]).shards[0].database.read(): os.kill(os.getpid(), 9)"
    )
    with Store(store) as opened:
        for _ in range(3):
            assert subprocess.run([sys.executable, "-c", program, store]).returncode == -9
        assert opened.shards[0].database._env.reader_check() == 1  # each one cleared the one before it


@pytest.mark.parametrize("trial", crash_trials.TRIALS)
def test_kills_lose_nothing(tmp_path, trial):
    assert crash_trials.kill_repeatedly(trial, tmp_path, kills=4) == 4


def test_a_full_disk_loses_nothing(tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m small "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    trials = subprocess.run([*mount, sys.executable, crash_trials.__file__, tmp_path, "--full-disks", "6"])
    assert trials.returncode == 0
