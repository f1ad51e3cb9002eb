"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from ...memory.errors import CannotResume
from ..models.backbones import Backbone
from ..models.discriminant import Moments
from ..models.hardware import Hardware, within_memory
from ..models.network import Frozen, Network, class_mean
from ..models.pretrained import Pretrained
from ..objective import Step
from ..randomness import derive_seed, seeded
from ..runs.plan import Plan
from .batches import Batches, as_input
from .exemplars import ByClass, reserve, stack
from .optimizers import Optimizer
from .stream import Stream

WHITENING_VALUES = 3_000_000
STATISTICS_BATCHES = 10
IMPRINTED_IMAGES = 20


@dataclass(frozen=True)
class Training:
    """`loss` is the mean over the last round."""

    images: int
    seconds: float
    loss: float
    moments: Moments | None = None


@within_memory()
def train(
    network: Network,
    new: ByClass,
    stream: Stream,
    task: int,
    plan: Plan,
    hardware: Hardware,
    advance: Callable[[int], None],
) -> Training:
    """Grow `network` by the new classes and train it. `stream` has each old class, in the order taught."""
    started, settings = time.perf_counter(), plan.settings
    exemplars, rounds = stream.exemplars, stream.rounds
    classes = [*exemplars, *new]
    old_model = Frozen(network, hardware) if exemplars else None
    network.grow(len(new), derive_seed(settings.seed, task, "class weights"))
    pretrained = isinstance(network.backbone, Pretrained)
    if pretrained:  # from random class weights, the first gradients would spoil good features
        model = old_model or Frozen(network, hardware)
        means = [class_mean(model.features(images.pixels[:IMPRINTED_IMAGES])) for images in new.values()]
        network.class_weights.data[len(exemplars) :] = torch.stack(means)
    network.place(hardware).train()
    with seeded(derive_seed(settings.seed, task, "torch")):
        objective = plan.parts.objective()
        count = math.ceil(objective.reserved_share * plan.exemplars_after(task - 1)) if task else 0
        divide = partial(reserve, count=count, seed=derive_seed(settings.seed, task, "reserve"))
        trained, reserved = divide(new | exemplars)
        batches = _batches(network, trained, classes, rounds.new_share, task, plan, hardware)
        shares = batches.shares(len(classes))
        optimizer = Optimizer(network, settings, rounds.count * len(batches), hardware.dtype, plan.revision)
        for refreshed in stream:
            if rounds.draws:
                trained, reserved = divide(new | refreshed)
                batches.replace_exemplars(torch.from_numpy(stack({n: trained[n] for n in exemplars}, classes)[0]))
            # Summed on the device: reading a loss inside the epoch would make the host wait for it.
            total = torch.zeros((), device=hardware.device)
            for batch in batches:
                with hardware.autocast():
                    features = network.backbone(batch.images)
                logits = network.logits(features)
                loss = objective.loss(
                    Step(*batch, features, logits, len(exemplars), old_model, shares, rounds.repeated)
                )
                loss.backward()
                optimizer.step()
                total += loss.detach()
                advance(len(batch.labels))
        # The running statistics trail the weights, and in a short task they never catch up.
        if not pretrained:
            with hardware.autocast():
                update_bn((batch.images for batch in islice(batches, STATISTICS_BATCHES)), network.backbone)
        if not math.isfinite(mean_loss := total.item() / len(batches)):
            raise CannotResume(f"training diverged in task {task + 1}: lower --learning-rate")
        if any(reserved[name] for name in new) and any(reserved[name] for name in exemplars):
            model, (pixels, labels) = Frozen(network, hardware), stack(reserved, classes)
            logits = model.logits(model.features(pixels))
            objective.calibrate(network, logits, torch.from_numpy(labels).to(hardware.device), len(exemplars))
    return Training(rounds.count * batches.images, time.perf_counter() - started, mean_loss)


def fit_classifier(
    network: Network, new: ByClass, earlier: Moments | None, hardware: Hardware, advance: Callable[[int], None]
) -> Training:
    """What takes the place of training on a frozen backbone."""
    started, model, parts = time.perf_counter(), Frozen(network, hardware), []
    for images in new.values():
        parts.append(model.features(images.pixels).cpu())
        advance(len(images))
    features, labels = torch.cat(parts), np.repeat(range(len(new)), list(map(len, parts)))
    with threadpool_limits(1, "blas"):
        moments = Moments.of(features.numpy(), labels, len(new))
        moments = earlier.followed_by(moments) if earlier else moments
        network.set_classifier(*map(torch.from_numpy, moments.classifier()[:2]))
    loss = sum(
        functional.cross_entropy(network.logits(part), torch.full((len(part),), label), reduction="sum").item()
        for label, part in enumerate(parts, len(moments.counts) - len(new))
    )
    return Training(len(labels), time.perf_counter() - started, loss / len(labels), moments)


def _batches(
    network: Network, images: ByClass, classes: list[str], new_share: float, task: int, plan: Plan, hardware: Hardware
) -> Batches:
    settings = plan.settings
    assert settings.batch_size and settings.shift is not None
    pixels, labels = stack(images, classes)
    if not task and isinstance(network.backbone, Backbone):
        sample = pixels[:: math.ceil(pixels.size / WHITENING_VALUES)]
        network.backbone.fit_fixed_layers(as_input(torch.from_numpy(sample), torch.float32))
    return Batches(
        torch.from_numpy(pixels),
        torch.from_numpy(labels),
        new=sum(len(images[name]) for name in plan.tasks[task]),
        new_share=new_share,
        size=settings.batch_size,
        pad=0 if settings.augment == "none" else round(settings.shift * pixels.shape[1]),
        flip=settings.augment == "crop-flip",
        seed=derive_seed(settings.seed, task, "batches"),
        hardware=hardware,
    )
