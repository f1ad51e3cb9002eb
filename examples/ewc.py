"""Elastic weight consolidation (Kirkpatrick et al. 2017), with one running estimate of each weight's importance.

amu run digits --out runs/ewc --tasks 5 --method examples/ewc.py:Ewc
"""

from dataclasses import dataclass

import torch
from torch.nn.functional import cross_entropy

from amu.learner.objective import Objective


@dataclass
class Ewc(Objective):
    strength: float = 100.0

    head = "linear"

    def loss(self, step):
        loss = cross_entropy(step.logits, step.labels)
        weights = dict(step.model.backbone.named_parameters())
        for name, anchor in step.state.get("anchors", {}).items():
            loss = loss + self.strength / 2 * (step.state["fisher"][name] * (weights[name] - anchor) ** 2).sum()
        return loss

    def after_task(self, task):
        """The Fisher information is estimated from the squared gradients of whole batches, as is usual."""
        weights = {name: weight for name, weight in task.model.backbone.named_parameters() if weight.requires_grad}
        squares, batches = {name: torch.zeros_like(weight) for name, weight in weights.items()}, 0
        for batch in task.batches():
            loss = cross_entropy(task.model(batch.images), batch.labels)
            gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
            for name, gradient in zip(weights, gradients, strict=True):
                squares[name] += gradient**2
            batches += 1
        earlier = task.state.get("fisher", {})
        task.state["fisher"] = {name: earlier.get(name, 0) + squares[name] / batches for name in weights}
        task.state["anchors"] = {name: weight.detach().clone() for name, weight in weights.items()}
