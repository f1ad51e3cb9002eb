"""The paper's Base (section 4.2): cross-entropy on new images and exemplars alike."""

from torch import Tensor
from torch.nn import functional

from ..objective import Objective, Step


class Replay(Objective):
    cuda_graph = True

    def loss(self, step: Step) -> Tensor:
        return functional.cross_entropy(step.logits, step.labels)
