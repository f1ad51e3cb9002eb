"""Optimisers and their schedule."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn

from ..models.hardware import Hardware
from ..models.network import Network
from ..settings import REVISION, Settings
from .muon import ConvMuon

MUON_RATE_FACTOR = 4  # its updates have unit spectral norm, so they need a larger rate than Adam's
FIRST_LOSS_SCALE = 1024.0  # with torch's default, a short task would lose its first steps to finding one
SGD_MOMENTUM = 0.9
# The rate as a share of its peak, by how much of its fall is left.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda left: left,
    "cosine": lambda left: (1 - math.cos(math.pi * left)) / 2,
    "step": lambda left: 1 if left > 0.5 else 0.1 if left > 0.25 else 0.01,
}


class Optimizer:
    """The chosen optimiser, with a rate that rises through the warm-up, is held, and then falls by the schedule."""

    def __init__(
        self,
        network: Network,
        settings: Settings,
        steps: int,
        hardware: Hardware,
        revision: int = REVISION,
        extra: Iterable[nn.Parameter] = (),
        graphed: bool = False,
    ) -> None:
        """`extra` are a method's own parameters. They are trained as the classifier's are, without decay.

        With `graphed`, `step` can be recorded in a CUDA graph.
        """
        assert settings.warmup is not None and settings.hold is not None
        own = set(network.parameters())
        extra = [parameter for parameter in dict.fromkeys(extra) if parameter.requires_grad and parameter not in own]
        if settings.optimizer == "sgd":
            self._parts = _sgd(network, extra, settings, graphed)
        else:
            self._parts = _adaptive(network, extra, settings, hardware, revision)
        self._peaks, self._schedule = [part.defaults["lr"] for part in self._parts], SCHEDULES[settings.schedule]
        self._steps, self._warmup, self._taken = steps, int(settings.warmup * steps), 0
        self._fall = steps if settings.schedule == "step" else steps - max(self._warmup, int(settings.hold * steps))
        # In float16, small gradients vanish unless the loss is scaled up. A step that overflows is skipped.
        self._scaler = torch.GradScaler(hardware.device.type, FIRST_LOSS_SCALE, enabled=hardware.dtype == torch.float16)
        self.graphed = graphed
        if graphed:  # a graph would keep a plain number as it was when recorded
            for part in self._parts:
                part.param_groups[0]["lr"] = torch.zeros((), device=hardware.device)

    def set_next_rate(self) -> None:
        """Call this before each step."""
        left = min(1, (self._steps - self._taken) / self._fall)
        share = min((self._taken + 1) / (self._warmup + 1), self._schedule(left))
        for part, peak in zip(self._parts, self._peaks, strict=True):
            (group,) = part.param_groups
            group["lr"] = group["lr"].fill_(share * peak) if self.graphed else share * peak
        self._taken += 1

    def step(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        self._scaler.scale(loss).backward()
        for part in self._parts:
            (group,) = part.param_groups
            if self.graphed:  # fused optimisers work the same either way, but torch objects to any other value
                group["capturable"] = torch.cuda.is_current_stream_capturing()
            if any(parameter.grad is not None for parameter in group["params"]):
                self._scaler.step(part)
                part.zero_grad()
        self._scaler.update()


def _sgd(network: Network, extra: list[nn.Parameter], settings: Settings, graphed: bool) -> list[torch.optim.Optimizer]:
    """As in the field's usual recipes, the decay joins the gradient of every parameter of the network."""
    rate, decay = settings.learning_rate, settings.weight_decay
    assert rate is not None and decay is not None
    sgd = partial(torch.optim.SGD, lr=rate, momentum=SGD_MOMENTUM, fused=graphed or None)
    parts: list[torch.optim.Optimizer] = [sgd(network.parameters(), weight_decay=decay)]
    if extra:
        parts.append(sgd(extra))
    return parts


def _adaptive(
    network: Network, extra: list[nn.Parameter], settings: Settings, hardware: Hardware, revision: int
) -> list[torch.optim.Optimizer]:
    """Adam, with Muon for the convolutions if that was chosen."""
    rate, decay = settings.learning_rate, settings.weight_decay
    assert rate is not None and decay is not None
    kernels, matrices, others = [], [], []
    for name, parameter in network.named_parameters():
        if not parameter.requires_grad:
            continue
        if parameter.ndim == 4:
            kernels.append(parameter)
        elif revision > 1 and _is_decayed(name, parameter, network):
            matrices.append(parameter)
        else:
            others.append(parameter)
    parts: list[torch.optim.Optimizer] = [torch.optim.Adam(others + extra, rate, fused=True)]
    if matrices:
        parts.append(torch.optim.AdamW(matrices, rate, weight_decay=decay, fused=True))
    if kernels and settings.optimizer == "muon":
        parts.append(ConvMuon(kernels, MUON_RATE_FACTOR * rate, decay, hardware.dtype))
    elif kernels:
        parts.append(torch.optim.AdamW(kernels, rate, weight_decay=decay, fused=True))
    return parts


def _is_decayed(name: str, parameter: Tensor, network: Network) -> bool:
    """A layer's weights are. Biases, norms, position embeddings and normalised class weights are not."""
    if name == "class_weights":
        return network.class_biases is not None
    return parameter.ndim > 1 and "weight" in name.rpartition(".")[2]
