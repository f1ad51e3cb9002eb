"""A run's frozen backbone. It has no weights to train, copy or checkpoint: each process loads them once."""

import copy
import hashlib
from collections import OrderedDict
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from ...evaluation.metrics import Floats
from ...memory.packed_pixels import AnyPixels, PackedPixels
from ..inference.backbone_file import weights_digest
from .extractor import PretrainedExtractor
from .feature_table import FeatureTable, shared_tables
from .hardware import Hardware
from .pretrained import Pretrained

MOST_CACHED = 250_000
IMAGES_AT_ONCE = 512


class CachingExtractor(PretrainedExtractor):
    """Decodes and computes only the images that neither this process has seen nor a shared table has."""

    def __init__(self, backbone: Pretrained, hardware: Hardware, source: object) -> None:
        """`source` tells this backbone from any other."""
        super().__init__(backbone, hardware)
        self._cache, self._source = OrderedDict[bytes, Floats](), source

    def features(self, pixels: AnyPixels, mirrored: bool = False) -> Tensor:
        assert isinstance(pixels, PackedPixels)
        parts = [
            self._remembered(pixels[at : at + IMAGES_AT_ONCE], mirrored) for at in range(0, len(pixels), IMAGES_AT_ONCE)
        ]
        return torch.from_numpy(np.concatenate(parts)).to(self._hardware.device)

    def table(self, pixels: PackedPixels, mirrored: bool) -> FeatureTable:
        """Of these images, for other processes."""
        return FeatureTable.of(self._keys(pixels, mirrored), super().features(pixels, mirrored).cpu().numpy())

    def _remembered(self, pixels: PackedPixels, mirrored: bool) -> Floats:
        keys = self._keys(pixels, mirrored)
        found = {key: self._cache[key] for key in keys if key in self._cache}
        for table in shared_tables:
            found |= table.look_up(keys)
        if unseen := [position for position, key in enumerate(keys) if key not in found]:
            computed = super().features(pixels[np.array(unseen)], mirrored).cpu().numpy()
            new = dict(zip((keys[position] for position in unseen), computed, strict=True))
            found |= new
            self._cache.update(new)
        while len(self._cache) > MOST_CACHED:
            self._cache.popitem(last=False)
        return np.array([found[key] for key in keys])

    def _keys(self, pixels: PackedPixels, mirrored: bool) -> list[bytes]:
        how = repr((self._source, pixels.framing, mirrored)).encode()
        return [hashlib.sha256(how + record.tobytes()).hexdigest()[:32].encode() for record in pixels.records]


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
    source = name, image_size, weights
    return CachingExtractor(copy.deepcopy(_loaded(*source)), hardware, source)
