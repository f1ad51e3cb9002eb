"""Weight aligning (Zhao et al. 2020): BiC's loss, after which new classes' weights get the old ones' mean length."""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat
from torch import Tensor

from ..objective import Objective, Step, Task
from .bic import distilled_cross_entropy


@dataclass
class WeightAligning(Objective):
    temperature: PositiveFloat = 2.0

    head = "linear"
    cuda_graph = True

    def loss(self, step: Step) -> Tensor:
        return distilled_cross_entropy(step, self.temperature)

    @torch.no_grad()
    def after_task(self, task: Task) -> None:
        old, weights, biases = task.old_classes, task.model.class_weights, task.model.class_biases
        if old and biases is not None:  # a normalised head is aligned already
            lengths = weights.norm(dim=1)
            factor = lengths[:old].mean() / lengths[old:].mean()
            weights[old:] *= factor
            biases[old:] *= factor
