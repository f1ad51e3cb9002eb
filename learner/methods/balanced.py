"""Ours: cross-entropy that favours no class for being trained on more often."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from ..objective import Objective, Step

TEMPERATURE = 2.0


@dataclass
class Balanced(Objective):
    """With each class's log share added in training (Menon et al. 2021), the logits themselves need not learn it.

    The old model stands in for the images that the quota keeps out, so it counts as far as exemplars are repeated.
    """

    distillation: NonNegativeFloat = 1.0
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1

    cuda_graph = True

    def loss(self, step: Step) -> Tensor:
        loss = functional.cross_entropy(step.logits + step.shares.log(), step.labels)
        if self.smoothing:
            loss = loss.lerp(-step.logits.log_softmax(1).mean(), self.smoothing)
        if step.old_model and (weight := self.distillation * step.repeated):
            targets = (step.old_model(step.images) / TEMPERATURE).softmax(1)
            old_logits = step.logits[:, : step.old_classes] / TEMPERATURE
            loss = loss + weight * TEMPERATURE**2 * functional.cross_entropy(old_logits, targets)
        return loss
