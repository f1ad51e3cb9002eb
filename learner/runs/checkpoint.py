"""A task's outcome as safetensors bytes: the network, the working memory by id, the method's state and a record."""

import hashlib
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ...evaluation import TaskRecord
from ...memory.files import safetensors_metadata
from ...memory.records import Ids
from ..models.discriminant import Moments
from ..models.network import MakeBackbone, Network
from .folder import MOMENTS, NETWORK, checkpoint_metadata, under

METHOD = "method."


@dataclass(frozen=True)
class History:
    """What a run has been through, for those who build on it. None of it reaches the state's hash.

    `learned_ids` are all training images so far, and `tones` says how they were decoded. For a stream, `read` has each
    class's samples drawn so far. Checkpoints of release 0.1 have none of these.
    """

    learned_ids: Tensor | None = None
    tones: Tensor | None = None
    read: Tensor | None = None


@dataclass(frozen=True)
class Checkpoint:
    """`means` and `exemplars` have one entry for each class, in the order taught.

    `values` and `features` have a row for each exemplar in turn: what the method keeps with it, and what the learners
    of --compare are fitted on. `state` is the method's, packed. A frozen backbone's classifier is made from `moments`.
    """

    network: Network
    means: Tensor
    exemplars: list[Ids]
    record: TaskRecord
    values: Tensor | None = None
    features: Tensor | None = None
    state: dict[str, Tensor] = field(default_factory=dict)
    moments: Moments | None = None
    history: History = History()

    def to_bytes(self) -> bytes:
        tensors = _weights(self.network) | {
            "means": self.means,
            "exemplar_ids": torch.from_numpy(np.concatenate(self.exemplars)),
            "exemplar_counts": torch.tensor([len(ids) for ids in self.exemplars]),
        }
        tensors |= {METHOD + name: tensor for name, tensor in self.state.items()}
        if self.values is not None:
            tensors["values"] = self.values
        if self.moments:
            tensors |= {MOMENTS + name: torch.from_numpy(array) for name, array in vars(self.moments).items()}
        state = hashlib.sha256(safetensors.torch.save(tensors)).hexdigest()[:32]
        unhashed = vars(self.history) | {"features": self.features}
        tensors |= {name: tensor for name, tensor in unhashed.items() if tensor is not None}
        return safetensors.torch.save(tensors, checkpoint_metadata(self.record.model_copy(update={"state": state})))

    @classmethod
    def from_bytes(cls, content: bytes, backbone: MakeBackbone) -> Self:
        tensors = safetensors.torch.load(content)
        exemplars = tensors["exemplar_ids"].split(tensors["exemplar_counts"].tolist())
        moments = {name: tensor.numpy() for name, tensor in under(MOMENTS, tensors).items()}
        return cls(
            network=_network(tensors, backbone),
            means=tensors["means"],
            exemplars=[ids.numpy() for ids in exemplars],
            record=TaskRecord.model_validate_json(safetensors_metadata(content)["record"]),
            values=tensors.get("values"),
            features=tensors.get("features"),
            state=under(METHOD, tensors),
            moments=Moments(**moments) if moments else None,
            history=History(*map(tensors.get, History.__dataclass_fields__)),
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
    return Network.with_weights(backbone, under(NETWORK, tensors))
