"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import torch
from torch.optim.swa_utils import update_bn

from ..memory import InputError
from .batches import Batches, as_input
from .exemplars import ByClass, stack
from .hardware import Hardware
from .network import Frozen, Network
from .objective import amu_loss
from .optimizers import Optimizer
from .randomness import derive_seed
from .settings import Settings

WHITENING_VALUES = 3_000_000
STATISTICS_BATCHES = 10


@dataclass(frozen=True)
class Training:
    """`loss` is the mean over the last epoch."""

    images: int
    seconds: float
    loss: float


def train(
    network: Network,
    new: ByClass,
    exemplars: ByClass,
    task: int,
    settings: Settings,
    hardware: Hardware,
    advance: Callable[[int], None],
) -> Training:
    """Grow `network` by the new classes and train it. `exemplars` has each old class, in the order taught."""
    started = time.perf_counter()
    assert settings.batch_size and settings.shift is not None
    epochs = settings.epochs_of(task)
    old_model = Frozen(network, hardware) if exemplars else None
    network.grow(len(new), derive_seed(settings.seed, task, "class weights"))
    network.place(hardware).train()
    pixels, labels = stack(new | exemplars, [*exemplars, *new])
    if not exemplars:
        sample = pixels[:: math.ceil(pixels.size / WHITENING_VALUES)]
        network.backbone.fit_fixed_layers(as_input(torch.from_numpy(sample), torch.float32))
    batches = Batches(
        torch.from_numpy(pixels),
        torch.from_numpy(labels),
        new=sum(map(len, new.values())),
        size=settings.batch_size,
        pad=0 if settings.augment == "none" else round(settings.shift * pixels.shape[1]),
        flip=settings.augment == "crop-flip",
        seed=derive_seed(settings.seed, task, "batches"),
        hardware=hardware,
    )
    optimizer = Optimizer(network, settings, epochs * len(batches), hardware.dtype)
    for _ in range(epochs):
        # Summed on the device: reading a loss inside the epoch would make the host wait for it.
        total = torch.zeros((), device=hardware.device)
        for batch in batches:
            with hardware.autocast():
                features = network.backbone(batch.images)
            loss = amu_loss(network.logits(features), batch, old_model)
            loss.backward()
            optimizer.step()
            total += loss.detach()
            advance(len(batch.labels))
    # The running statistics trail the weights, and in a short task they never catch up.
    with hardware.autocast():
        update_bn((batch.images for batch in islice(batches, STATISTICS_BATCHES)), network.backbone)
    if not math.isfinite(mean_loss := total.item() / len(batches)):
        raise InputError(f"training diverged in task {task + 1}: lower --learning-rate, and add --fresh")
    return Training(epochs * len(pixels), time.perf_counter() - started, mean_loss)
