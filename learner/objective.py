"""The paper's two losses (section 3.5)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .batches import Batch


def amu_loss(logits: Tensor, batch: Batch, old_model: Callable[[Tensor], Tensor] | None) -> Tensor:
    """Distillation on new images plus classification on exemplars: summed over classes, averaged over the batch.

    Both are binary cross-entropy, and differ only in their targets.
    """
    targets = torch.zeros_like(logits).scatter_(1, batch.labels[:, None], 1.0)
    if old_model and batch.new:
        old_logits = old_model(batch.images[: batch.new])
        targets[: batch.new, : old_logits.shape[1]] = old_logits.sigmoid()
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(logits)
