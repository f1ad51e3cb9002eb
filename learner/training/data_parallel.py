"""Several workers that train one model. Each has all of a task's images, and takes its part of every batch."""

import os
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

Value = TypeVar("Value")


@dataclass(frozen=True)
class Worker:
    """One of `count`. That of `rank` 0 does all else of a task. With one worker, nothing is exchanged."""

    rank: int = 0
    count: int = 1

    def part_of(self, new: Tensor, old: Tensor) -> tuple[Tensor, int]:
        """This worker's positions in a batch of new images and exemplars, and how many of them are new."""
        first = self.rank % (len(new) + len(old))  # where there are too few to go round, some are taken twice
        return torch.cat([new, old])[first :: self.count], len(new[first :: self.count])

    def together(self, loss: Callable[..., Tensor], parameters: Iterable[nn.Parameter]) -> Callable[..., Tensor]:
        """`loss`, such that its backward pass averages the workers' gradients of these parameters."""
        if self.count == 1:
            return loss
        # A method need not use all of its own parameters in every step.
        return DistributedDataParallel(_Loss(loss, parameters), find_unused_parameters=True)

    def total(self, values: Tensor) -> Tensor:
        """The sum over the workers."""
        if self.count > 1:
            distributed.all_reduce(values)
        return values

    def as_the_first(self, make: Callable[[], Value]) -> Value:
        """What `make` gives on the first worker, which alone calls it."""
        if self.count == 1:
            return make()
        made: list[Any] = [None if self.rank else make()]
        distributed.broadcast_object_list(made)
        return made[0]


ALONE = Worker()


class _Loss(nn.Module):
    def __init__(self, loss: Callable[..., Tensor], parameters: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self.loss, self.trained = loss, nn.ParameterList(dict.fromkeys(parameters))

    def forward(self, *inputs: Any) -> Tensor:
        return self.loss(*inputs)


def open_meeting(address: str, count: int) -> distributed.TCPStore:
    """In the first worker, whose node has this `address`. Left to itself, torch would listen on every address."""
    listener = socket.create_server((address, 0))
    port = listener.getsockname()[1]
    return distributed.TCPStore(address, port, count, True, wait_for_workers=False, master_listen_fd=listener.detach())


def join(meeting: distributed.TCPStore, worker: Worker, own_address: str, on_gpu: bool) -> None:
    """Returns once all workers have called it. They talk over the network that Ray uses."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == own_address for each in addresses):
            for variable in "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME":
                os.environ.setdefault(variable, interface)
    distributed.init_process_group(
        "nccl" if on_gpu else "gloo", store=meeting, rank=worker.rank, world_size=worker.count
    )
