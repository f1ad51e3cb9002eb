"""A task's outcome as safetensors bytes: weights, class means, the exemplars' ids and the task's record."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ...evaluation import TaskRecord
from ...memory.files import safetensors_metadata
from ...memory.records import Ids
from ..models.discriminant import Moments
from .folder import checkpoint_metadata
from ..models.network import MakeBackbone, Network

NETWORK, MOMENTS = "network.", "moments."


@dataclass(frozen=True)
class Checkpoint:
    """`means` and `exemplars` have one entry for each class, in the order taught.

    `features` are those of all exemplars in turn, if other learners are to be fitted on them. A frozen
    backbone's classifier is made from `moments`.
    """

    network: Network
    means: Tensor
    exemplars: list[Ids]
    record: TaskRecord
    features: Tensor | None = None
    moments: Moments | None = None

    def to_bytes(self) -> bytes:
        tensors = _weights(self.network) | {
            "means": self.means,
            "exemplar_ids": torch.from_numpy(np.concatenate(self.exemplars)),
            "exemplar_counts": torch.tensor([len(ids) for ids in self.exemplars]),
        }
        if self.moments:
            tensors |= {MOMENTS + name: torch.from_numpy(array) for name, array in vars(self.moments).items()}
        state = hashlib.sha256(safetensors.torch.save(tensors)).hexdigest()[:32]
        tensors |= {} if self.features is None else {"features": self.features}
        return safetensors.torch.save(tensors, checkpoint_metadata(self.record.model_copy(update={"state": state})))

    @classmethod
    def from_bytes(cls, content: bytes, backbone: MakeBackbone) -> Self:
        tensors = safetensors.torch.load(content)
        exemplars = tensors["exemplar_ids"].split(tensors["exemplar_counts"].tolist())
        record = TaskRecord.model_validate_json(safetensors_metadata(content)["record"])
        moments = {name: tensor.numpy() for name, tensor in _under(MOMENTS, tensors).items()}
        return cls(
            _network(tensors, backbone),
            tensors["means"],
            [ids.numpy() for ids in exemplars],
            record,
            tensors.get("features"),
            Moments(**moments) if moments else None,
        )


def snapshot(network: Network) -> bytes:
    """The weights alone, to hand to an evaluator."""
    return safetensors.torch.save(_weights(network))


def load_snapshot(content: bytes, backbone: MakeBackbone) -> Network:
    return _network(safetensors.torch.load(content), backbone)


def _weights(network: Network) -> dict[str, Tensor]:
    """Copies, as safetensors refuses weights that are tied."""
    copy = {"device": "cpu", "memory_format": torch.contiguous_format, "copy": True}
    return {NETWORK + name: tensor.to(**copy) for name, tensor in network.state_dict().items()}


def _network(tensors: dict[str, Tensor], backbone: MakeBackbone) -> Network:
    return Network.with_weights(backbone, _under(NETWORK, tensors))


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
