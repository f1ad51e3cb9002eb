"""Random draws a second: AMU's memory actor beside Redis and TorchRL's RayReplayBuffer.

    pip install ".[benchmark]"      # and have redis-server on the PATH
    python benchmarks/draw_speed.py STORE

STORE holds CIFAR-100. A call asks for 50 images of each of 1 or 50 classes, and ends with all of them in one array
in the client. Each client is a process with one call in flight. AMU puts each charge on disk; Redis keeps nothing
on disk; TorchRL draws from all classes alike. The tools take turns, and the figures are medians.
"Remote" is AMU as from another node: the images come through the actor, though here over no network.
"""

import argparse
import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from amu.cluster.private_ray import private_ray
from amu.memory import Rules, Run, Store

SIDE, PER_CLASS = 32, 50
Draw = Callable[[list[str]], Any]


def amu_client(actor: Any, names: list[str], reads_files: bool = True) -> Draw:
    from amu.cluster.remote_memory import RemoteMemory

    memory = RemoteMemory(actor)
    if not reads_files:
        memory._store = None
    task, _ = next(iter(Run(memory, Rules([names], sample_budget=10**12))))
    return lambda chosen: task.draw(dict.fromkeys(chosen, PER_CLASS)).images.pixels(SIDE)


def redis_client(access: dict[str, Any], names: list[str]) -> Draw:
    import redis

    connection = redis.Redis(**access)

    def draw(chosen: list[str]) -> np.ndarray:
        pipeline = connection.pipeline(transaction=False)
        for name in chosen:
            pipeline.srandmember(name, PER_CLASS)
        joined = b"".join(itertools.chain.from_iterable(pipeline.execute()))
        return np.frombuffer(joined, np.uint8).reshape(-1, SIDE, SIDE, 3)

    return draw


def torchrl_client(buffer: Any, names: list[str]) -> Draw:
    return lambda chosen: buffer.sample(PER_CLASS * len(chosen))["pixels"]


class Client:
    def __init__(self, servers: dict[str, tuple[Callable[..., Draw], Any]], names: list[str]) -> None:
        self.draws = {tool: connect(server, names) for tool, (connect, server) in servers.items()}
        self.names = names

    def rate(self, tool: str, classes: int, seconds: float) -> float:
        random = np.random.default_rng()
        requests = itertools.cycle([random.choice(self.names, classes, replace=False).tolist() for _ in range(100)])
        samples, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            samples += len(self.draws[tool](next(requests)))
        return samples / elapsed


@contextmanager
def redis_server(images: dict[str, np.ndarray]) -> Iterator[dict[str, Any]]:
    import redis

    with socket.create_server(("127.0.0.1", 0)) as probe:
        access = {"host": "127.0.0.1", "port": probe.getsockname()[1], "password": secrets.token_hex(16)}
    options = ["--bind", "127.0.0.1", "--port", str(access["port"]), "--requirepass", access["password"], "--save", ""]
    with subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(1)
            for name, pixels in images.items():
                redis.Redis(**access).sadd(name, *(image.tobytes() for image in pixels))
            yield access
        finally:
            server.terminate()


def torchrl_server(images: dict[str, np.ndarray], folder: str) -> Any:
    import torch
    from tensordict import TensorDict
    from torchrl.data import LazyMemmapStorage, RayReplayBuffer

    count = sum(map(len, images.values()))
    buffer = RayReplayBuffer(
        storage=lambda: LazyMemmapStorage(count, scratch_dir=folder), remote_config={"num_cpus": 0}
    )
    for label, pixels in enumerate(images.values()):
        labels = torch.full([len(pixels)], label)
        buffer.extend(TensorDict(pixels=torch.from_numpy(pixels), label=labels, batch_size=len(pixels)))
    return buffer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", type=Path)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0)
    options = parser.parse_args()

    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=options.store.parent))
        copy = shutil.copytree(options.store, Path(scratch) / "store")  # the store's own ledger stays as it is
        os.sync()
        with Store(copy) as store:
            images = {name: store.fetch("train", {name: i.train}).pixels(SIDE) for name, i in store.classes().items()}
        stack.enter_context(private_ray(os.cpu_count() or 1, metrics=True))
        import ray

        from amu.cluster.server import start_memory

        buffer = torchrl_server(images, f"{scratch}/memmap")
        servers = {
            "AMU": (amu_client, actor := start_memory(copy)),
            "Remote": (partial(amu_client, reads_files=False), actor),
            "Redis": (redis_client, stack.enter_context(redis_server(images))),
            "TorchRL": (torchrl_client, buffer.client()),
        }
        clients = [ray.remote(num_cpus=0)(Client).remote(servers, list(images)) for _ in range(max(options.clients))]
        print(f"{'Clients':>7} {'A call':>7}", *(f"{tool:>9}" for tool in servers), " AMU/Redis AMU/TorchRL")
        for count, classes in itertools.product(options.clients, (1, 50)):
            rates: dict[str, list[float]] = {tool: [] for tool in servers}
            for _, tool in itertools.product(range(options.rounds + 1), servers):
                calls = [client.rate.remote(tool, classes, options.seconds) for client in clients[:count]]
                rates[tool].append(sum(ray.get(calls)))
            ours, _, *theirs = medians = [median(measured[1:]) for measured in rates.values()]  # the first warms up
            ratios = (f"{ours / rate:10.2f}" for rate in theirs)
            print(f"{count:7} {classes * PER_CLASS:7}", *(f"{rate:9,.0f}" for rate in medians), *ratios, flush=True)


if __name__ == "__main__":
    main()
