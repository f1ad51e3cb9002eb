"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from ...memory import InputError
from ...memory.errors import CannotResume
from ..models.backbones import Backbone
from ..models.discriminant import Moments
from ..models.hardware import Hardware
from ..models.inference_model import InferenceModel, class_mean
from ..models.inputs import as_input
from ..models.network import Network
from ..models.pretrained import Pretrained
from ..objective import Objective, Step, Task
from ..randomness import derive_seed, seeded
from ..settings import REVISION, Settings
from . import method_state
from .batches import Batches
from .exemplar_values import with_values
from .exemplars import ByClass, join_values, reserve, stack
from .optimizers import Optimizer
from .stream import Stream

WHITENING_VALUES = 3_000_000
STATISTICS_BATCHES = 10
IMPRINTED_IMAGES = 20


@dataclass(frozen=True)
class Training:
    """`loss` is the mean over the last round. `state` is the method's, packed. `moments` are a frozen backbone's."""

    images: int
    seconds: float
    loss: float
    state: dict[str, Tensor] = field(default_factory=dict)
    moments: Moments | None = None


@dataclass(frozen=True)
class Trainer:
    """Trains one task. `advance` hears of each batch's size, and `budget` is an old class's most exemplars."""

    settings: Settings
    task: int
    make_objective: Callable[[], Objective]
    hardware: Hardware
    advance: Callable[[int], None]
    budget: int = 0
    revision: int = REVISION

    def train(self, network: Network, new: ByClass, stream: Stream, state: dict[str, Tensor]) -> Training:
        """Grow `network` by the new classes and train it in place.

        `stream` has each old class, in the order taught. `state` is the method's after the last task, packed.
        """
        started, hardware, rounds = time.perf_counter(), self.hardware, stream.rounds
        old, classes = list(stream.exemplars), [*stream.exemplars, *new]
        old_model = InferenceModel(network, hardware) if old else None
        self._grow(network, new, old_model)
        network.place(hardware).train()

        with seeded(self._seed("torch")):
            objective = self.make_objective()
            count = math.ceil(objective.reserved_share * self.budget)
            set_aside = partial(reserve, count=count, seed=self._seed("reserve"))
            trained, reserved = set_aside(new | stream.exemplars)
            batches = self._batches(network, trained, classes, new, rounds.new_share)
            ids, values = self._ids_and_values(trained)
            shares, own_state = batches.shares(len(classes)), method_state.unpack(state, hardware.device)
            task = Task(self.task, len(old), network, old_model, own_state, batches.__iter__)
            _run_hook(objective.before_task, task)

            extra = method_state.trained_parameters(task.state)
            steps = rounds.count * len(batches)
            optimizer = Optimizer(network, self.settings, steps, hardware, self.revision, extra)
            for exemplars in stream.each_round(self._admission(old_model) if rounds.draws else dict):
                if rounds.draws:
                    trained, reserved = set_aside(new | exemplars)
                    batches.replace_exemplars(torch.from_numpy(stack({n: trained[n] for n in old}, classes)[0]))
                    ids, values = self._ids_and_values(trained)
                # Summed on the device: reading a loss inside the round would make the host wait for it.
                total = torch.zeros((), device=hardware.device)
                for images, labels, new_images, positions in batches:
                    features = network.embed(images)
                    step = Step(
                        images=images,
                        labels=labels,
                        new=new_images,
                        features=features,
                        logits=network.logits(features),
                        old_classes=len(old),
                        old_model=old_model,
                        shares=shares,
                        repeated=rounds.repeated,
                        model=network,
                        ids=ids.index_select(0, positions),
                        values=values.index_select(0, positions),
                        state=task.state,
                    )
                    loss = objective.loss(step)
                    optimizer.step(loss)
                    total += loss.detach()
                    self.advance(len(labels))

            self._measure_statistics(network, batches)
            if not math.isfinite(mean_loss := total.item() / len(batches)):
                raise CannotResume(f"training diverged in task {self.task + 1}: lower --learning-rate")
            if any(reserved[name] for name in new) and any(reserved[name] for name in old):
                self._calibrate(objective, network, reserved, classes, len(old))
            attributes = dict(vars(objective))
            _run_hook(objective.after_task, task)
            _require_nothing_lost(objective, attributes)
        seconds = time.perf_counter() - started
        return Training(rounds.count * batches.images, seconds, mean_loss, method_state.pack(task.state))

    def _seed(self, purpose: str) -> int:
        return derive_seed(self.settings.seed, self.task, purpose)

    def _admission(self, old_model: InferenceModel | None) -> Callable[[ByClass], ByClass]:
        """What gives a stream's fresh images their values."""
        assert old_model
        with seeded(self._seed("values")):
            return partial(with_values, objective=self.make_objective(), model=old_model)

    def _grow(self, network: Network, new: ByClass, old_model: InferenceModel | None) -> None:
        network.grow(len(new), self._seed("class weights"))
        if isinstance(network.backbone, Pretrained):  # random class weights' first gradients would spoil its features
            network.class_weights.data[-len(new) :] = imprinted(
                old_model or InferenceModel(network, self.hardware), new
            )

    def _batches(self, network: Network, images: ByClass, classes: list[str], new: ByClass, share: float) -> Batches:
        settings = self.settings
        assert settings.batch_size and settings.shift is not None
        pixels, labels = stack(images, classes)
        if not self.task and isinstance(network.backbone, Backbone):
            sample = pixels[:: math.ceil(pixels.size / WHITENING_VALUES)]
            network.backbone.fit_fixed_layers(as_input(torch.from_numpy(sample), torch.float32))
        return Batches(
            torch.from_numpy(pixels),
            torch.from_numpy(labels),
            new=sum(len(images[name]) for name in new),
            new_share=share,
            size=settings.batch_size,
            pad=0 if settings.augment == "none" else round(settings.shift * pixels.shape[1]),
            flip=settings.augment == "crop-flip",
            seed=self._seed("batches"),
            hardware=self.hardware,
        )

    def _ids_and_values(self, by_class: ByClass) -> tuple[Tensor, Tensor]:
        ids = np.concatenate([images.ids for images in by_class.values()])
        values = join_values([images.values for images in by_class.values()])
        return self.hardware.upload(torch.from_numpy(ids)), self.hardware.upload(torch.from_numpy(values))

    def _measure_statistics(self, network: Network, batches: Batches) -> None:
        """Batch normalisation's running statistics trail the weights, and in a short task they never catch up."""
        if not isinstance(network.backbone, Pretrained):
            with self.hardware.autocast():
                update_bn((batch.images for batch in islice(batches, STATISTICS_BATCHES)), network.backbone)

    def _calibrate(
        self, objective: Objective, network: Network, reserved: ByClass, classes: list[str], old: int
    ) -> None:
        model, (pixels, labels) = InferenceModel(network, self.hardware), stack(reserved, classes)
        logits = model.logits(model.features(pixels))
        objective.calibrate(network, logits, torch.from_numpy(labels).to(self.hardware.device), old)


def imprinted(model: InferenceModel, by_class: ByClass) -> Tensor:
    """Class weights to start from: the direction of each class's features."""
    return torch.stack([class_mean(model.features(images.pixels[:IMPRINTED_IMAGES])) for images in by_class.values()])


def _run_hook(hook: Callable[[Task], None], task: Task) -> None:
    """A hook's own passes change no normalisation statistics, and its gradients reach no step."""
    task.model.eval()
    hook(task)
    task.model.train().zero_grad()


def _require_nothing_lost(objective: Objective, before: dict[str, object]) -> None:
    for name, value in vars(objective).items():
        if name not in before or before[name] is not value:
            raise InputError(f"after_task set self.{name}, but a method is made anew for each task: use task.state")
