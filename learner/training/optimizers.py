"""Optimisers and their schedule."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ..models.hardware import Hardware
from ..models.network import Network
from ..settings import REVISION, Settings
from .muon import ConvMuon

MUON_RATE_FACTOR = 4  # its updates have unit spectral norm, so they need a larger rate than Adam's
FIRST_LOSS_SCALE = 1024.0  # with torch's default, a short task would lose its first steps to finding one


class Optimizer:
    """The chosen optimiser, with a rate that rises through the warm-up, is held, and then falls linearly to zero."""

    def __init__(
        self,
        network: Network,
        settings: Settings,
        steps: int,
        hardware: Hardware,
        revision: int = REVISION,
        extra: Iterable[nn.Parameter] = (),
    ) -> None:
        """`extra` are a method's own parameters. They are trained as the classifier's are, without decay."""
        rate, decay = settings.learning_rate, settings.weight_decay
        assert rate is not None and decay is not None and settings.warmup is not None and settings.hold is not None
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
        own = set(network.parameters())
        others += [parameter for parameter in dict.fromkeys(extra) if parameter.requires_grad and parameter not in own]
        self._parts: list[torch.optim.Optimizer] = [torch.optim.Adam(others, rate, fused=True)]
        if matrices:
            self._parts.append(torch.optim.AdamW(matrices, rate, weight_decay=decay, fused=True))
        if kernels and settings.optimizer == "muon":
            self._parts.append(ConvMuon(kernels, MUON_RATE_FACTOR * rate, decay, hardware.dtype))
        elif kernels:
            self._parts.append(torch.optim.AdamW(kernels, rate, weight_decay=decay, fused=True))
        self._peaks = [part.defaults["lr"] for part in self._parts]
        self._steps, self._warmup, self._taken = steps, int(settings.warmup * steps), 0
        self._fall = steps - max(self._warmup, int(settings.hold * steps))
        # In float16, small gradients vanish unless the loss is scaled up. A step that overflows is skipped.
        self._scaler = torch.GradScaler(hardware.device.type, FIRST_LOSS_SCALE, enabled=hardware.dtype == torch.float16)

    def step(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        self._scaler.scale(loss).backward()
        share = min((self._taken + 1) / (self._warmup + 1), 1, (self._steps - self._taken) / self._fall)
        for part, peak in zip(self._parts, self._peaks, strict=True):
            (group,) = part.param_groups
            if any(parameter.grad is not None for parameter in group["params"]):
                group["lr"] = share * peak
                self._scaler.step(part)
                part.zero_grad()
        self._scaler.update()
        self._taken += 1


def _is_decayed(name: str, parameter: Tensor, network: Network) -> bool:
    """A layer's weights are. Biases, norms, position embeddings and normalised class weights are not."""
    if name == "class_weights":
        return network.class_biases is not None
    return parameter.ndim > 1 and "weight" in name.rpartition(".")[2]
