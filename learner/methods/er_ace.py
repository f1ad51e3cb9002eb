"""ER-ACE (Caccia et al. 2022): new images compete only among the new classes, and the buffer among all."""

import torch
from torch import Tensor
from torch.nn import functional

from ..objective import Objective, Step

LOTS = 1009  # ids are hashes, so their remainders pick images at random, and the same ones in every epoch


class ErAce(Objective):
    """The paper's buffer also holds images of the current task, which alone teach new classes to beat old ones. So
    about as many images of each new class as an old class has exemplars count as part of it."""

    cuda_graph = True

    def loss(self, step: Step) -> Tensor:
        old, new = step.old_classes, step.new
        if not old:
            return functional.cross_entropy(step.logits, step.labels)
        chance = step.shares[:old].mean() / step.shares.index_select(0, step.labels[:new])
        is_buffered = torch.ones_like(step.labels, dtype=torch.float32)
        is_buffered[:new] = step.ids[:new] % LOTS < chance * LOTS
        losses = functional.cross_entropy(step.logits, step.labels, reduction="none")
        loss = (losses * is_buffered).sum() / is_buffered.sum().clamp(min=1)
        return loss + functional.cross_entropy(step.logits[:new, old:], step.labels[:new] - old) if new else loss
