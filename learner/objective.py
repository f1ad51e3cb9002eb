"""What a method gives the one training loop, and what the loop shows it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn

from .models.inference_model import InferenceModel
from .models.network import Head, Network
from .training.batches import Batch

Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True)
class Step:
    """One batch. Its first `new` images are of the task's classes, and the rest are exemplars.

    Labels count classes in the order taught, so the first `old_classes` logits are those of old classes.
    `old_model(images)` gives the last task's logits, and is None in the first task. `shares` has each class's share
    of the task's training, and `repeated` is the share of its exemplars that are not fresh draws.

    `model` is the network that is being trained, and `ids` name the images in the store. `values` has a row for each
    image, with what `Objective.exemplar_values` gave for it, and NaN where that gave nothing. `state` is `Task.state`.
    """

    images: Tensor
    labels: Tensor
    new: int
    features: Tensor
    logits: Tensor
    old_classes: int
    old_model: InferenceModel | None
    shares: Tensor
    repeated: float
    model: Network
    ids: Tensor
    values: Tensor
    state: dict[str, Any]


@dataclass(frozen=True)
class Task:
    """What the hooks see. Tasks count from 0, and `model` already has the new classes.

    `state` is all of a method that outlives a task. It may hold tensors, numbers and text, also in lists and
    dictionaries. Any `nn.Parameter` that is in it after `before_task` is trained with the model.
    `batches()` makes one pass over the task's training images, augmented as in training.
    """

    number: int
    old_classes: int
    model: Network
    old_model: InferenceModel | None
    state: dict[str, Any]
    batches: Callable[[], Iterator[Batch]]

    def trained(self, name: str, module: Module) -> Module:
        """In `before_task`: train `module` with the model, from the weights that it last had. Returns `module`."""
        if name in self.state:
            module.load_state_dict(self.state[name])
        self.state[name] = module.to(self.model.class_weights.device)
        return module


class Objective:
    """A method. It is made anew for each task, and the arguments of its constructor are its parameters."""

    update: ClassVar[str] = "none"
    """The update policy of a user's method, unless --update is given."""
    head: ClassVar[Head] = "normalised"
    """`linear` gives the model a plain linear classifier, with biases."""
    reserved_share: ClassVar[float] = 0.0
    """After the first task, this share of a class's exemplar budget is kept from training in every class."""
    cuda_graph: ClassVar[bool] = False
    """True lets a GPU record a step and replay it, without calling `loss` again. So `loss` may only compute on tensors
    that are on the GPU: it may not read their values, count its calls or draw on the host. It is not inherited."""

    def before_task(self, task: Task) -> None:
        """Called before the first step. In both hooks, the model is in evaluation mode."""

    def loss(self, step: Step) -> Tensor:
        """The scalar to minimise."""
        raise NotImplementedError

    def calibrate(self, network: Network, logits: Tensor, labels: Tensor, old_classes: int) -> None:
        """Called after training, with the logits of the reserved images."""

    def after_task(self, task: Task) -> None:
        """Called last. It may change the model and `task.state`."""

    def exemplar_values(self, model: InferenceModel, images: Tensor, labels: Tensor) -> Tensor | None:
        """Numbers to keep with images as they enter the working memory, of shape (images, any width).

        `model` is that of the last finished training. The objective is made anew for this, and has seen no hook.
        """
        return None
