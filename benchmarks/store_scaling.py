"""A store of 50,000 samples in 100 classes beside one of 1,000,000 in 10,000, each behind its own actor.

    python benchmarks/store_scaling.py FOLDER       # needs 5 GB there

The images are noise of 32 by 32 pixels. A draw takes 50 images of each of 50 random classes. Private memory leaves
out the pages of the store's files, which belong to the system's cache.
"""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

from amu.cluster.private_ray import private_ray
from amu.memory import Memory, Rules, Run, Store, TaskMemory
from amu.memory.records import Record, pack
from amu.memory.store import create_store

SIZES = {"small": (100, 500), "large": (10_000, 100)}
ROUNDS, DRAWS, SIDE = 7, 200, 32


def build(path: Path, classes: int, images: int) -> list[str]:
    random, names = np.random.default_rng(0), [f"class {number}" for number in range(classes)]
    create_store(path)
    with Store(path) as store:
        for name in names:
            packed = pack("raw", SIDE, SIDE, random.bytes(3 * SIDE * SIDE))
            records = {key: Record(key, SIDE, packed, "", 0) for key in random.integers(2**62, size=images).tolist()}
            store.shard(name).add(name, lambda _, records=records: {"train": records})
    return names


def draw_milliseconds(task: TaskMemory, names: list[str], random: np.random.Generator) -> float:
    requests = [{names[n]: 50 for n in random.choice(len(names), 50, replace=False)} for _ in range(DRAWS)]
    started = time.perf_counter()
    for counts in requests:
        task.draw(counts).images.pixels(SIDE)
    return 1000 * (time.perf_counter() - started) / DRAWS


def private_megabytes(actor: Any) -> float:
    import ray

    memory = psutil.Process(ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))).memory_info()
    return (memory.rss - memory.shared) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as scratch, private_ray(1):
        from amu.cluster.remote_memory import RemoteMemory
        from amu.cluster.server import start_memory

        names, actors, tasks, opening = {}, {}, {}, {}
        for size, shape in SIZES.items():
            names[size] = build(Path(scratch) / size, *shape)
            started = time.perf_counter()
            with Memory(Path(scratch) / size) as memory:
                Run(memory, Rules([names[size]]))
            opening[size] = time.perf_counter() - started
            actors[size] = start_memory(Path(scratch) / size)
            tasks[size], _ = next(iter(Run(RemoteMemory(actors[size]), Rules([names[size]]))))
            for first in range(0, shape[0], 20):  # reading everything once makes the draws warm
                tasks[size].draw(dict.fromkeys(names[size][first : first + 20], shape[1]))

        random, times = np.random.default_rng(0), {size: [] for size in SIZES}
        for _, size in itertools.product(range(ROUNDS), SIZES):
            times[size].append(draw_milliseconds(tasks[size], names[size], random))
        for size in SIZES:
            print(
                f"{size}: opening the store and a run {opening[size]:.2f} s, a draw {median(times[size]):.2f} ms, "
                f"the actor's private memory {private_megabytes(actors[size]):.0f} MB"
            )
        print(f"Draws slow by {median(times['large']) / median(times['small']):.2f} times")


if __name__ == "__main__":
    main()
