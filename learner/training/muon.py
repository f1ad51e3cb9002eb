"""Muon (Jordan et al. 2024) for convolutions: Nesterov momentum, with each kernel's update orthogonalised.

torch's own takes only matrices, one at a time, and always computes in bfloat16, which is slow on most processors.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from math import prod

import torch
from torch import Tensor

from ..models.torch_internals import add_each, lerp_each, scale_each

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 3
MOMENTUM = 0.9
# On a GPU, starting an operator costs more than padding does, so kernels of any shape share a stack up to this size.
MOST_PADDED_VALUES = 12_000_000


class ConvMuon(torch.optim.Optimizer):
    """`dtype` is the number format of the orthogonalisation."""

    def __init__(self, kernels: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype
        self._stacks: dict[tuple[int, ...], list[_Stack]] = {}  # by the kernels that have a gradient

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        if not (kernels := [kernel for kernel in group["params"] if kernel.grad is not None]):
            return
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["velocity"] = torch.zeros_like(kernel)
        gradients, velocities = [each.grad for each in kernels], [self.state[each]["velocity"] for each in kernels]
        lerp_each(velocities, gradients, 1 - MOMENTUM)
        lerp_each(gradients, velocities, MOMENTUM)
        scale_each(kernels, 1 - group["lr"] * group["weight_decay"])
        if (key := tuple(map(id, kernels))) not in self._stacks:
            self._stacks[key] = _in_stacks(kernels)
        for stack in self._stacks[key]:
            changes = orthogonalise(stack.gradients(), self._dtype).mul_(-group["lr"])
            add_each(stack.kernels, stack.unpack(changes))


def orthogonalise(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Push the singular values of each of a stack of matrices toward 1, and keep the singular vectors."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, dtype).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    matrices = (matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)).to(dtype)
    if matrices.is_cpu and dtype == torch.float32:
        return _whitener(matrices @ matrices.mT) @ matrices
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices.float()


def _whitener(gram: Tensor) -> Tensor:
    """The product of all the iteration's factors, from small matrices alone. 16 bits are too few for this."""
    linear, cubic, quintic = NEWTON_SCHULZ
    factors: list[Tensor] = []
    for _ in range(NEWTON_SCHULZ_STEPS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic))
        factors[-1].diagonal(dim1=1, dim2=2).add_(linear)
    return reduce(torch.matmul, factors)


class _Stack:
    """Kernels as a stack of matrices. Smaller ones are padded with zeros, which orthogonalising leaves at zero."""

    def __init__(self, kernels: Sequence[Tensor]) -> None:
        self.kernels, self._shape = list(kernels), _stacked_shape(kernels)
        self._positions: Tensor | None = None
        if prod(self._shape) > sum(kernel.numel() for kernel in kernels):
            every = torch.arange(prod(self._shape), device=kernels[0].device).view(self._shape)
            own = (every[at, : len(kernel), : kernel[0].numel()] for at, kernel in enumerate(kernels))
            self._positions = torch.cat([positions.flatten() for positions in own])

    def gradients(self) -> Tensor:
        # In this order a channels-last kernel is a matrix without a copy.
        values = torch.cat([each.grad.permute(0, 2, 3, 1).flatten() for each in self.kernels if each.grad is not None])
        if self._positions is not None:
            values = values.new_zeros(prod(self._shape)).index_copy_(0, self._positions, values)
        return values.view(self._shape)

    def unpack(self, matrices: Tensor) -> list[Tensor]:
        """In the kernels' shapes."""
        values = matrices.flatten() if self._positions is None else matrices.flatten().index_select(0, self._positions)
        parts = zip(values.split([kernel.numel() for kernel in self.kernels]), self.kernels, strict=True)
        return [part.view(len(kernel), *kernel.shape[2:], -1).permute(0, 3, 1, 2) for part, kernel in parts]


def _stacked_shape(kernels: Sequence[Tensor]) -> tuple[int, int, int]:
    return len(kernels), max(map(len, kernels)), max(kernel[0].numel() for kernel in kernels)


def _in_stacks(kernels: list[Tensor]) -> list[_Stack]:
    stacks: list[list[Tensor]] = []
    for kernel in sorted(kernels, key=lambda kernel: tuple(kernel.shape)):
        if stacks and _joins(kernel, stacks[-1]):
            stacks[-1].append(kernel)
        else:
            stacks.append([kernel])
    return [_Stack(stack) for stack in stacks]


def _joins(kernel: Tensor, stack: list[Tensor]) -> bool:
    if kernel.is_cpu:
        return kernel.shape == stack[0].shape
    return prod(_stacked_shape([*stack, kernel])) <= MOST_PADDED_VALUES
