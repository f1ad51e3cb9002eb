"""The paper's two losses (section 3.5)."""

import torch
from torch import Tensor
from torch.nn import functional

from ..objective import Objective, Step


class Amu(Objective):
    """Distillation on new images plus classification on exemplars: summed over classes, averaged over the batch.

    Both are binary cross-entropy, and differ only in their targets.
    """

    cuda_graph = True

    def loss(self, step: Step) -> Tensor:
        targets = torch.zeros_like(step.logits).scatter_(1, step.labels[:, None], 1.0)
        if step.old_model and (count := self.distilled(step)):
            targets[:count, : step.old_classes] = step.old_model(step.images[:count]).sigmoid()
        return functional.binary_cross_entropy_with_logits(step.logits, targets, reduction="sum") / len(targets)

    def distilled(self, step: Step) -> int:
        """How many of the batch's first images take the old model's outputs as targets."""
        return step.new
