"""How many learners compute at once, and with what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import psutil

from ..learner.host import allowed_cores, may_have_gpu
from ..learner.runs.plan import MOST_DEFAULT_THREADS

BYTES_PER_LEARNER = 1_500_000_000  # with its evaluator, at CIFAR's size
RAYS_SHARE_OF_MEMORY = 0.7
LEARNERS_ASKED_OF_A_CLUSTER = 32

Node = Mapping[str, float]  # its resources, as Ray names them


def this_machine(device: str) -> Node:
    """What a private Ray gets. Ray's own count of GPUs includes those that torch can't use, such as Apple's."""
    gpus = 0
    if device != "cpu" and may_have_gpu():
        from ..learner.models.gpus import usable_gpus

        gpus = usable_gpus()
    return {"CPU": allowed_cores(), "GPU": gpus, "memory": psutil.virtual_memory().total * RAYS_SHARE_OF_MEMORY}


def room_for(needs: Node, nodes: Sequence[Node]) -> int:
    """How many times the nodes have these resources, whether or not they are in use."""
    return sum(min(int(node.get(name, 0) / amount + 1e-6) for name, amount in needs.items()) for node in nodes)


def cores_of_any(nodes: Sequence[Node]) -> int:
    """What a learner can count on, whichever node it gets."""
    return int(min(node["CPU"] for node in nodes))


@dataclass(frozen=True)
class ResourceRequest:
    """Each learner gets `threads` cores, and a share of a GPU as `device` says. `runs` are waiting for one.

    A data-parallel learner is several `workers`, each of which gets that much.
    """

    threads: int
    device: str
    runs: int = 1
    per_gpu: int = 1
    on_cluster: bool = False
    workers: int = 1

    def demand(self, nodes: Sequence[Node] = ()) -> Node:
        """What one learner asks Ray for."""
        gpu = self.device == "cuda" or (self.device == "auto" and any(node.get("GPU") for node in nodes))
        demand: dict[str, float] = {"CPU": self.threads}
        if gpu:
            demand["GPU"] = 1 / self.per_gpu
        # Only where it matters, as an autoscaler may not know its nodes' memory, and would then start none.
        short = any(node.get("memory", 0) / BYTES_PER_LEARNER < node.get("CPU", 0) // self.threads for node in nodes)
        if self.on_cluster and short:
            demand["memory"] = BYTES_PER_LEARNER
        return demand

    def learners(self, nodes: Sequence[Node]) -> int:
        """The number of learners to start: pending runs or free slots, whichever is less."""
        return max(1, min(self.runs, self.slots(nodes) // self.workers))

    def slots(self, nodes: Sequence[Node]) -> int:
        """How many workers the nodes have room for."""
        return room_for({**self.demand(nodes), "memory": BYTES_PER_LEARNER}, nodes)

    def wanted(self, nodes: Sequence[Node]) -> int:
        """Asking a cluster for more sets its autoscaler to work, and takes up the nodes that join."""
        if not self.on_cluster:
            return self.learners(nodes)
        return max(self.learners(nodes), min(self.runs, LEARNERS_ASKED_OF_A_CLUSTER))

    def default_threads(self, nodes: Sequence[Node]) -> int:
        """Several learners of few threads do more than one of many."""
        on_a_node = ceil(self.learners(nodes) * self.workers / len(nodes))
        return min(max(1, cores_of_any(nodes) // on_a_node), MOST_DEFAULT_THREADS)
