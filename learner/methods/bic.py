"""BiC (Wu et al. 2019): distillation, then a correction of the newest classes' logits on a balanced set."""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional

from ..models.network import Network
from ..objective import Objective, Step

RIDGE = 1e-3  # keeps the fit finite where the reserved images can be told apart perfectly


@dataclass
class Bic(Objective):
    temperature: PositiveFloat = 2.0

    reserved_share = 0.1
    cuda_graph = True

    def loss(self, step: Step) -> Tensor:
        return distilled_cross_entropy(step, self.temperature)

    def calibrate(self, network: Network, logits: Tensor, labels: Tensor, old_classes: int) -> None:
        old, new = logits.double().tensor_split([old_classes], dim=1)
        identity = old.new_tensor([1.0, 0.0])
        fitted = identity.clone().requires_grad_()
        optimizer = torch.optim.LBFGS([fitted], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            value = functional.cross_entropy(torch.cat([old, fitted[0] * new + fitted[1]], 1), labels)
            value = value + RIDGE * (fitted - identity).square().sum()
            value.backward()
            return value

        optimizer.step(loss)
        network.scale[old_classes:], network.offset[old_classes:] = fitted.detach()


def distilled_cross_entropy(step: Step, temperature: float) -> Tensor:
    """Cross-entropy and distillation, weighted by the shares of new and of old classes."""
    classification = functional.cross_entropy(step.logits, step.labels)
    if not step.old_model:
        return classification
    targets = (step.old_model(step.images) / temperature).softmax(1)
    distillation = functional.cross_entropy(step.logits[:, : step.old_classes] / temperature, targets)
    return torch.lerp(classification, distillation, step.old_classes / step.logits.shape[1])
