"""32 clients at once on one memory actor: whether quotas hold, whether any starves, and the rate of all together.

    python benchmarks/many_clients.py STORE

Each client is a Ray actor with a run of its own, and draws as `--update stream` does, without decoding.
"""

import argparse
import time
from pathlib import Path
from typing import Any, cast

from amu.cluster.private_ray import private_ray
from amu.learner.host import allowed_cores
from amu.memory import Memory, Rules, Run

CLIENTS, SECONDS, CLASSES, EACH = 32, 10, 20, 25


class Client:
    def ready(self, actor: Any) -> None:
        from amu.cluster.remote_memory import RemoteMemory

        self.memory = cast(Memory, RemoteMemory(actor))
        self.names = list(self.memory.classes())[:CLASSES]

    def draw(self, name: str, start: float, seconds: float, **limits: int) -> tuple[int, int, float]:
        """The samples and bytes received, and the longest wait for a draw."""
        task, _ = next(iter(Run(self.memory, Rules([self.names], **limits), name)))  # type: ignore[arg-type]
        time.sleep(max(0, start - time.time()))
        samples, size, longest = 0, 0, 0.0
        while (asked := time.time()) < start + seconds:
            images = task.draw(dict.fromkeys(self.names, EACH), starts=dict.fromkeys(self.names, samples)).images
            samples, size, longest = samples + len(images), size + images.packed.size, max(longest, time.time() - asked)
        usage = self.memory.usage(name, 0)
        assert sum(usage.values()) == samples <= limits.get("sample_budget", samples)
        assert len(usage) <= limits.get("access_limit", CLASSES)
        return samples, size, longest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", type=Path)
    store = parser.parse_args().store
    with private_ray(allowed_cores()):
        import ray

        from amu.cluster.server import start_memory

        memory = start_memory(store)
        clients: list[Any] = [ray.remote(Client).options(num_cpus=0).remote() for _ in range(CLIENTS)]
        ray.get([client.ready.remote(memory) for client in clients])

        def together(seconds: float, **limits: int) -> list[tuple[int, ...]]:
            start = time.time() + 2
            calls = [each.draw.remote(f"{start}/{n}", start, seconds, **limits) for n, each in enumerate(clients)]
            return list(zip(*ray.get(calls), strict=True))

        samples, _, _ = together(3, access_limit=7, sample_budget=1000)
        print(f"With 1,000 samples and 7 classes allowed, each client got {min(samples)} to {max(samples)} samples.")
        samples, sizes, waits = together(SECONDS)
        print(
            f"Without limits: {sum(samples) / SECONDS:,.0f} samples and {sum(sizes) / SECONDS / 1e6:.0f} MB a second."
        )
        print(f"Each client got {min(samples):,} to {max(samples):,}; the longest wait was {max(waits):.2f} s.")


if __name__ == "__main__":
    main()
