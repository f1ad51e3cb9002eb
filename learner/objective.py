"""What a method gives the one training loop."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from .models.network import Frozen, Network


@dataclass(frozen=True)
class Step:
    """One batch. Its first `new` images are of the task's classes, and the rest are exemplars.

    Labels count classes in the order taught, so the first `old_classes` logits are those of old classes.
    `old_model(images)` gives the last task's logits, and is None in the first task. `shares` has each class's share
    of the task's training, and `repeated` is the share of its exemplars that are not fresh draws.
    """

    images: Tensor
    labels: Tensor
    new: int
    features: Tensor
    logits: Tensor
    old_classes: int
    old_model: Frozen | None
    shares: Tensor
    repeated: float


class Objective:
    """Made anew for each task. The arguments of its constructor are its parameters."""

    update: ClassVar[str] = "none"
    """The update policy of a user's method, unless --update is given."""
    reserved_share: ClassVar[float] = 0.0
    """After the first task, this share of a class's exemplar budget is kept from training in every class."""

    def loss(self, step: Step) -> Tensor:
        raise NotImplementedError

    def calibrate(self, network: Network, logits: Tensor, labels: Tensor, old_classes: int) -> None:
        """Called after training, with the logits of the reserved images."""
