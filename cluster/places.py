"""How many learners compute at once, and with what."""

from collections.abc import Mapping
from dataclasses import dataclass

BYTES_PER_LEARNER = 1_500_000_000  # with its evaluator, at CIFAR's size


@dataclass(frozen=True)
class Places:
    """Each learner gets `threads` cores, and a share of a GPU if there are any. `runs` are waiting for one."""

    threads: int
    use_gpus: bool
    runs: int = 1
    per_gpu: int = 1

    def gpus(self, resources: Mapping[str, float]) -> int:
        return int(resources.get("GPU", 0)) if self.use_gpus else 0

    def learners(self, resources: Mapping[str, float]) -> int:
        """`resources` as Ray counts them."""
        limits = [self.runs, resources.get("CPU", 0) // self.threads, resources.get("memory", 0) // BYTES_PER_LEARNER]
        return max(1, int(min(*limits, self.gpus(resources) * self.per_gpu or self.runs)))
