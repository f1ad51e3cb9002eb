"""A task's outcome as safetensors bytes: weights, class means, and the exemplars' ids."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ..evaluation import TaskRecord
from ..memory.records import Ids
from .folder import checkpoint_metadata
from .network import Network

NETWORK = "network."


@dataclass(frozen=True)
class Checkpoint:
    """`means` and `exemplars` have one entry for each class, in the order taught."""

    network: Network
    means: Tensor
    exemplars: list[Ids]

    def to_bytes(self, record: TaskRecord) -> bytes:
        tensors = {
            "means": self.means.cpu(),
            "exemplar_ids": torch.from_numpy(np.concatenate(self.exemplars)),
            "exemplar_counts": torch.tensor([len(ids) for ids in self.exemplars]),
        }
        return safetensors.torch.save(_weights(self.network) | tensors, checkpoint_metadata(record))

    @classmethod
    def from_bytes(cls, content: bytes, backbone: str) -> Self:
        tensors = safetensors.torch.load(content)
        exemplars = tensors["exemplar_ids"].split(tensors["exemplar_counts"].tolist())
        return cls(_network(tensors, backbone), tensors["means"], [ids.numpy() for ids in exemplars])


def snapshot(network: Network) -> bytes:
    """The weights alone, to hand to an evaluator."""
    return safetensors.torch.save(_weights(network))


def load_snapshot(content: bytes, backbone: str) -> Network:
    return _network(safetensors.torch.load(content), backbone)


def _weights(network: Network) -> dict[str, Tensor]:
    return {NETWORK + name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}


def _network(tensors: dict[str, Tensor], backbone: str) -> Network:
    weights = {name.removeprefix(NETWORK): tensor for name, tensor in tensors.items() if name.startswith(NETWORK)}
    return Network.with_weights(backbone, weights)
