"""A run's frozen backbone. It has no weights to train, copy or checkpoint: each process loads them once."""

import copy
import hashlib
from collections import OrderedDict
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels
from ...memory.packed_pixels import AnyPixels
from ..inference.backbone_file import weights_digest
from .extractor import PretrainedExtractor
from .hardware import Hardware
from .pretrained import Pretrained

MOST_CACHED = 250_000
IMAGES_AT_ONCE = 512


class CachingExtractor(PretrainedExtractor):
    """Computes features only for images that this process has not seen."""

    def __init__(self, backbone: Pretrained, hardware: Hardware) -> None:
        super().__init__(backbone, hardware)
        self._cache: OrderedDict[bytes, Floats] = OrderedDict()

    def features(self, pixels: AnyPixels, mirrored: bool = False) -> Tensor:
        portions = (np.asarray(pixels[at : at + IMAGES_AT_ONCE]) for at in range(0, len(pixels), IMAGES_AT_ONCE))
        return torch.cat([self._remembered(part[:, :, ::-1] if mirrored else part) for part in portions])

    def _remembered(self, pixels: Pixels) -> Tensor:
        keys = [hashlib.sha256(np.ascontiguousarray(image).data).digest() for image in pixels]
        if unseen := [position for position, key in enumerate(keys) if key not in self._cache]:
            computed = super().features(pixels[unseen]).cpu().numpy()
            self._cache.update(zip((keys[position] for position in unseen), computed, strict=True))
        features = np.array([self._cache[key] for key in keys])
        while len(self._cache) > MOST_CACHED:
            self._cache.popitem(last=False)
        return torch.from_numpy(features).to(self._hardware.device)


class FrozenBackbone(nn.Module):
    def __init__(self, name: str, image_size: int) -> None:
        super().__init__()
        self._source = name, image_size, weights_digest(name)
        self.width = _loaded(*self._source).width

    def extractor(self, hardware: Hardware) -> CachingExtractor:
        return _extractor(*self._source, hardware)


@lru_cache(2)
def _loaded(name: str, image_size: int, weights: str) -> Pretrained:
    return Pretrained.named(name, image_size)


@lru_cache(2)
def _extractor(name: str, image_size: int, weights: str, hardware: Hardware) -> CachingExtractor:
    return CachingExtractor(copy.deepcopy(_loaded(name, image_size, weights)), hardware)
