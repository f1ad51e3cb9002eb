"""Features of the parts of an image that stand out from the rest of it, such as a small defect on a plain surface.

A backbone's own features describe the whole image, and such a part hardly moves them.
"""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

DEPTH = 0.75  # of the backbone's blocks: the last ones know more of objects, and less of texture
RIDGE = 0.1  # as a share of the mean variance
POWER = 8


class UnusualPatches(nn.Module):
    """The mean of an image's patches, each weighted by a power of its squared Mahalanobis distance from their mean."""

    whitening: Tensor

    def __init__(self, whitening: Tensor) -> None:
        super().__init__()
        self.register_buffer("whitening", whitening.float().contiguous())
        self.width = len(whitening)

    @classmethod
    def fitted(cls, batches: Iterable[Tensor]) -> Self:
        """To how patches vary within images. The batches are maps of shape (count, width, rows, columns)."""
        products: Tensor = torch.zeros((), dtype=torch.float64)
        for maps in batches:
            patches = _centred(maps.float()).movedim(1, -1).flatten(0, 2)
            products = products + (patches.T @ patches).cpu().double()
        covariance = products / products.diagonal().mean().clamp(min=1e-12) + RIDGE * torch.eye(len(products))
        return cls(torch.linalg.cholesky(torch.linalg.inv(covariance)).T)

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast(maps.device.type, enabled=False):
            maps = maps.float()
            # As a convolution, it stays in float32 when the linear layers go to int8.
            distances = functional.conv2d(_centred(maps), self.whitening[:, :, None, None]).square().sum(1, True)
            weights = (POWER * (distances.flatten(2) + 1e-6).log()).softmax(2)
            return (weights * maps.flatten(2)).sum(2)


def _centred(maps: Tensor) -> Tensor:
    return maps - maps.mean((2, 3), keepdim=True)
