"""Stop ingests, draws and forgets at random moments, and check the store after each.

    python tests/crash_trials.py FOLDER --kills 200
    python tests/crash_trials.py FOLDER_ON_A_SMALL_DISK --full-disks 30

An operation acknowledges each step as its caller would learn of it. The second form fills the folder's disk.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from amu.memory import Memory, Rules, Run, Store, forget, from_dataset, ingest, verify

IMAGES = np.random.default_rng(0).integers(0, 256, (600, 24, 24, 3), np.uint8)
NAMES = [f"class {number:02}" for number in range(20)]
DRAWS = 400
LARGEST_DISK_TO_FILL = 1 << 30


def add_images(store, acknowledge=lambda count: None):
    ingest(store, from_dataset([(image, NAMES[n % 20]) for n, image in enumerate(IMAGES)]), acknowledge)


def held(store):
    with Store(store) as opened:
        return {
            name: [opened.fetch(split, {name: index.ids(split)}).packed.tobytes() for split in ("train", "test")]
            for name, index in opened.classes().items()
        }


class Ingesting:
    starts_empty = True
    operate = staticmethod(add_images)

    @staticmethod
    def check(store, acknowledged, whole):
        found = held(store) if Store.exists(store) else {}
        assert all(found[name] == whole[name] for name in {*NAMES[: len(acknowledged)], *found})
        add_images(store)
        assert held(store) == whole


class Drawing:
    starts_empty = False

    @staticmethod
    def operate(store, acknowledge, draws=DRAWS):
        with Memory(store) as memory:
            task, _ = next(iter(Run(memory, Rules([NAMES]), "run")))
            for number in range(draws):
                acknowledge(task.draw({NAMES[number % 20]: 3}).images.ids.tolist())

    @staticmethod
    def check(store, acknowledged, whole):
        def charged():
            with Memory(store) as memory:
                return sum(memory.usage("run", 0).values())

        assert charged() in (3 * len(acknowledged), 3 * len(acknowledged) + 3)
        again = []
        Drawing.operate(store, again.append, len(acknowledged) + 1)
        assert (again[:-1], charged(), held(store)) == (acknowledged, 3 * len(again), whole)


class Forgetting:
    starts_empty = False

    @staticmethod
    def operate(store, acknowledge):
        for first in 0, 5, 10:
            acknowledge(forget(store, NAMES[first : first + 5]))

    @staticmethod
    def check(store, acknowledged, whole):
        found = held(store)
        assert all(found[name] == whole[name] for name in {*NAMES[5 * len(acknowledged) + 5 :], *NAMES[15:], *found})
        assert not found.keys() & NAMES[: 5 * len(acknowledged)]
        forget(store, found.keys() & NAMES[:15])
        files = b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())
        assert [IMAGES[n].tobytes() in files for n in range(20)] == [False] * 15 + [True] * 5


TRIALS = [Ingesting, Drawing, Forgetting]


def _operate(trial, store, pipe):
    pipe.send("started")
    try:
        trial.operate(store, pipe.send)
    except OSError:
        os._exit(3)


def attempt(trial, folder, kill_after=None, free_bytes=None):
    """Returns the exit status of the operation's process, and the time that it took."""
    original, store, ballast = folder / "original", folder / "store", folder / "ballast"
    if not original.exists():
        add_images(original)
    shutil.rmtree(store, ignore_errors=True)
    if not trial.starts_empty:
        shutil.copytree(original, store)
    if free_bytes is not None:
        ballast.write_bytes(bytes(shutil.disk_usage(folder).free - free_bytes))

    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["amu.memory", "joblib"])
    receiving, sending = processes.Pipe(duplex=False)
    process = processes.Process(target=_operate, args=(trial, store, sending))
    process.start()
    sending.close()
    receiving.recv()
    started = time.monotonic()
    process.join(kill_after)
    seconds = time.monotonic() - started
    process.kill()
    process.join()
    acknowledged = []
    with suppress(EOFError):
        while True:
            acknowledged.append(receiving.recv())

    ballast.unlink(missing_ok=True)
    assert not Store.exists(store) or verify(store).faults == []
    trial.check(store, acknowledged, held(original))
    assert verify(store).faults == []
    return process.exitcode, seconds


def kill_repeatedly(trial, folder, kills):
    """Returns how many operations were killed before they ended."""
    chance, (_, seconds), killed = random.Random(0), attempt(trial, folder), 0
    while killed < kills:
        status, _ = attempt(trial, folder, kill_after=chance.uniform(0, seconds))
        assert status in (0, -9)
        killed += status == -9
    return killed


def fill_repeatedly(trial, folder, times):
    assert shutil.disk_usage(folder).total <= LARGEST_DISK_TO_FILL, "give a folder on a small disk of its own"
    chance, failed = random.Random(0), 0
    while failed < times:
        status, _ = attempt(trial, folder, free_bytes=4096 * int(2 ** chance.uniform(-1, 9)))
        assert status in (0, 3), status
        failed += status == 3
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument("--full-disks", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        for trial in TRIALS:
            for repeat, total in (kill_repeatedly, options.kills), (fill_repeatedly, options.full_disks):
                if total:
                    count = repeat(trial, Path(scratch), -(-total // len(TRIALS)))
                    print(f"{trial.__name__}: sound after {count} rounds of {repeat.__name__}", flush=True)
