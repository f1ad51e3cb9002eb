"""One task's training: the same for every method."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from ...memory import InputError
from ...memory.errors import CannotResume
from ..catalogue import BACKBONES
from ..models.backbones import Backbone
from ..models.discriminant import Moments
from ..models.hardware import Hardware
from ..models.inference_model import InferenceModel, class_mean
from ..models.inputs import as_input
from ..models.network import Network
from ..models.pretrained import Pretrained
from ..objective import Objective, Task
from ..randomness import derive_seed, seeded
from ..settings import REVISION, Settings
from . import method_state
from .augmentation import CutMix
from .batches import Batches
from .data_parallel import ALONE, Worker
from .exemplar_values import with_values
from .exemplars import ByClass, reserve, stack
from .optimizers import Optimizer
from .stepper import Stepper
from .stream import Stream
from .training_set import TrainingSet

WHITENING_VALUES = 3_000_000
STATISTICS_BATCHES = 10
IMPRINTED_IMAGES = 20


@dataclass(frozen=True)
class Training:
    """`losses` has each pass's mean. `state` is the method's, packed. `moments` are a frozen backbone's."""

    images: int
    seconds: float
    losses: list[float]
    state: dict[str, Tensor] = field(default_factory=dict)
    moments: Moments | None = None


class Pause(NamedTuple):
    """After this share of a task's steps, `exemplars()` gives those to train the rest on."""

    after: float
    exemplars: Callable[[], ByClass]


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
    worker: Worker = ALONE

    def train(
        self, network: Network, new: ByClass, stream: Stream, state: dict[str, Tensor], pause: Pause | None = None
    ) -> Training:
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
            trained_new = _only(trained, new)
            data = TrainingSet(
                trained_new,
                _only(trained, old),
                self.settings,
                self._seed("batches"),
                hardware,
                rounds.new_share,
                self.worker,
            )
            self._fit_fixed_layers(network, data)
            own_state = method_state.unpack(state, hardware.device)
            task = Task(self.task, len(old), network, old_model, own_state, lambda: iter(data.batches))
            _run_hook(objective.before_task, task)

            steps, extra = rounds.count * len(data.batches), method_state.trained_parameters(task.state)
            optimizer = Optimizer(
                network, self.settings, steps, hardware, self.revision, extra, self._is_graphed(objective)
            )
            cutmix = CutMix(self.settings.cutmix, self._seed("cutmix"), hardware)
            stepper = Stepper(objective, task, optimizer, cutmix, rounds.repeated, self.advance, self.worker)
            if pause:
                early = math.ceil(pause.after * steps)
                stepper.train(data, data.passes(early))
                self._measure_statistics(network, data.batches)
                exemplars = self._admission(old_model)(self.worker.as_the_first(pause.exemplars))
                exemplars = {name: images.without(reserved[name].ids) for name, images in exemplars.items()}
                # Batches no larger than before, so that the task trains on no more images.
                smaller = self.settings.model_copy(update={"batch_size": data.batches.images // len(data.batches)})
                data = TrainingSet(
                    trained_new, exemplars, smaller, self._seed("later batches"), hardware, worker=self.worker
                )
                stepper.train(data, data.passes(steps - early))
            else:
                for exemplars in stream.each_round(self._admission(old_model) if rounds.draws else dict):
                    if rounds.draws:
                        trained, reserved = set_aside(new | exemplars)
                        data.replace_exemplars(_only(trained, old))
                    stepper.train(data, [data.batches.own_parts()])

            self._measure_statistics(network, data.batches)
            losses = (self.worker.total(torch.stack(stepper.losses)) / self.worker.count).tolist()
            images = int(self.worker.total(torch.tensor(stepper.images, device=hardware.device)))
            if not math.isfinite(losses[-1]):
                raise CannotResume(f"training diverged in task {self.task + 1}: lower --learning-rate")
            if any(reserved[name] for name in new) and any(reserved[name] for name in old):
                self._calibrate(objective, network, reserved, classes, len(old))
            attributes = dict(vars(objective))
            _run_hook(objective.after_task, task)
            _require_nothing_lost(objective, attributes)
        return Training(images, time.perf_counter() - started, losses, method_state.pack(task.state))

    def _seed(self, purpose: str) -> int:
        return derive_seed(self.settings.seed, self.task, purpose)

    def _is_graphed(self, objective: Objective) -> bool:
        """A CUDA graph repeats one step's kernels, so nothing on the host may differ between steps or wait for one."""
        return (
            self.settings.cuda_graphs
            and self.hardware.device.type == "cuda"
            and self.hardware.dtype != torch.float16  # the host looks for an overflow in each step
            and vars(type(objective)).get("cuda_graph", False)  # a subclass has made no promise
            and self.settings.backbone in BACKBONES
            and not self.settings.cutmix
            and self.worker.count == 1
        )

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

    def _fit_fixed_layers(self, network: Network, data: TrainingSet) -> None:
        if not self.task and isinstance(network.backbone, Backbone):
            sample = np.asarray(data.pixels[:: math.ceil(data.pixels.size / WHITENING_VALUES)])
            network.backbone.fit_fixed_layers(as_input(torch.from_numpy(sample), torch.float32))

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


def _only(by_class: ByClass, names: Iterable[str]) -> ByClass:
    return {name: by_class[name] for name in names}


def _run_hook(hook: Callable[[Task], None], task: Task) -> None:
    """A hook's own passes change no normalisation statistics, and its gradients reach no step."""
    task.model.eval()
    hook(task)
    task.model.train().zero_grad()


def _require_nothing_lost(objective: Objective, before: dict[str, object]) -> None:
    for name, value in vars(objective).items():
        if name not in before or before[name] is not value:
            raise InputError(f"after_task set self.{name}, but a method is made anew for each task: use task.state")
