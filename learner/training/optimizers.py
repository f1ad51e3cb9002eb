"""Optimisers and their schedule."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ..models.network import Network
from ..settings import REVISION, Settings

MUON_RATE_FACTOR = 4  # its updates have unit spectral norm, so they need a larger rate than Adam's
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # the coefficients of Jordan et al. (2024)
NEWTON_SCHULZ_STEPS = 3


class ConvMuon(torch.optim.Optimizer):
    """Muon: Nesterov momentum, with each update orthogonalised.

    torch's own takes only matrices, and always computes in bfloat16, which is slow on processors without it.
    """

    def __init__(self, kernels: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
                # In this order a channels-last kernel is a matrix without a copy.
                weights, gradient = kernel.permute(0, 2, 3, 1), kernel.grad.permute(0, 2, 3, 1).flatten(1)
                if not (state := self.state[kernel]):
                    state["velocity"] = torch.zeros_like(gradient)
                state["velocity"].lerp_(gradient, 1 - group["momentum"])
                update = orthogonalise(gradient.lerp_(state["velocity"], group["momentum"]).to(self._dtype))
                weights.mul_(1 - group["lr"] * group["weight_decay"])
                weights.add_(update.reshape(weights.shape), alpha=-group["lr"])


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push the singular values toward 1 and keep the singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Optimizer:
    """The chosen optimiser, with a rate that rises through the warm-up, is held, and then falls linearly to zero."""

    def __init__(
        self,
        network: Network,
        settings: Settings,
        steps: int,
        dtype: torch.dtype,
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
            self._parts.append(ConvMuon(kernels, MUON_RATE_FACTOR * rate, decay, dtype))
        elif kernels:
            self._parts.append(torch.optim.AdamW(kernels, rate, weight_decay=decay, fused=True))
        self._peaks = [part.defaults["lr"] for part in self._parts]
        self._steps, self._warmup, self._taken = steps, int(settings.warmup * steps), 0
        self._fall = steps - max(self._warmup, int(settings.hold * steps))

    def step(self) -> None:
        share = min((self._taken + 1) / (self._warmup + 1), 1, (self._steps - self._taken) / self._fall)
        for part, peak in zip(self._parts, self._peaks, strict=True):
            part.param_groups[0]["lr"] = share * peak
            part.step()
            part.zero_grad()
        self._taken += 1


def _is_decayed(name: str, parameter: Tensor, network: Network) -> bool:
    """A layer's weights are. Biases, norms, position embeddings and normalised class weights are not."""
    if name == "class_weights":
        return network.class_biases is not None
    return parameter.ndim > 1 and "weight" in name.rpartition(".")[2]
