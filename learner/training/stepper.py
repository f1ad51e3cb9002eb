"""The loop over batches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from ..objective import Objective, Step, Task
from .augmentation import CutMix
from .batches import Batch
from .cuda_graphs import GraphedStep, StepFunction
from .data_parallel import ALONE, Worker
from .method_state import trained_parameters
from .optimizers import Optimizer
from .training_set import TrainingSet


@dataclass
class Stepper:
    """`images` counts those that this worker has trained on, and `losses` has each pass's mean, on the device."""

    objective: Objective
    task: Task
    optimizer: Optimizer
    cutmix: CutMix
    repeated: float
    advance: Callable[[int], None]
    worker: Worker = ALONE
    images: int = 0
    losses: list[Tensor] = field(default_factory=list)

    def __post_init__(self) -> None:
        trained = [*self.task.model.parameters(), *trained_parameters(self.task.state)]
        loss = self.worker.together(partial(_loss, self.objective, self.task, self.cutmix, self.repeated), trained)
        step = partial(_step, self.optimizer, loss)
        self._step: StepFunction = GraphedStep(step) if self.optimizer.graphed else step

    def train(self, data: TrainingSet, passes: Iterable[Iterable[Batch]]) -> None:
        """Take a step on each batch of these passes over `data`."""
        for batches in passes:
            # Summed on the device: reading a loss here would make the host wait for it.
            total, steps = torch.zeros((), device=data.ids.device), 0
            for batch in batches:
                ids, values = (each.index_select(0, batch.positions) for each in (data.ids, data.values))
                self.optimizer.set_next_rate()
                total += self._step(batch.new, batch.images, batch.labels, ids, values, data.shares)
                steps += 1
                self.images += len(batch.labels)
                self.advance(len(batch.labels) * self.worker.count)
            self.losses.append(total.double() / steps)


def _step(optimizer: Optimizer, loss_of: Callable[..., Tensor], new: int, *tensors: Tensor) -> Tensor:
    loss = loss_of(new, *tensors)
    optimizer.step(loss)
    return loss.detach()


def _loss(
    objective: Objective,
    task: Task,
    cutmix: CutMix,
    repeated: float,
    new: int,
    images: Tensor,
    labels: Tensor,
    ids: Tensor,
    values: Tensor,
    shares: Tensor,
) -> Tensor:
    mixed = cutmix(images, new)
    images = mixed.images if mixed else images
    features = task.model.embed(images)
    step = Step(
        images=images,
        labels=labels,
        new=new,
        features=features,
        logits=task.model.logits(features),
        old_classes=task.old_classes,
        old_model=task.old_model,
        shares=shares,
        repeated=repeated,
        model=task.model,
        ids=ids,
        values=values,
        state=task.state,
    )
    if not mixed:
        return objective.loss(step)
    labels, ids, values = (each.index_select(0, mixed.partners) for each in (labels, ids, values))
    as_patches = replace(step, labels=labels, ids=ids, values=values)
    return torch.lerp(objective.loss(step), objective.loss(as_patches), mixed.share)
