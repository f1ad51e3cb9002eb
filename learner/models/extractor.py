"""A frozen pretrained backbone at work, with each image's features computed once."""

import copy
import hashlib
from collections import OrderedDict
from functools import lru_cache
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from ...memory.decoding import Pixels
from ..runs.plugins import weights_digest
from ..training.batches import as_input
from .discriminant import Floats
from .hardware import Hardware
from .pretrained import Pretrained

PIXELS_PER_BATCH = {"cpu": 4 * 224 * 224, "cuda": 64 * 224 * 224}
LEAST_PORTION = 64
MOST_KEPT = 250_000


class Extractor:
    """Infers from any number of threads. Every batch has one shape, so no image's result depends on its company."""

    def __init__(self, backbone: Pretrained, hardware: Hardware) -> None:
        """Takes `backbone` over."""
        self._hardware, self.width, self.image_size = hardware, backbone.width, backbone.description.image_size
        self.batch_size = max(1, PIXELS_PER_BATCH[hardware.device.type] // self.image_size**2)
        self._backbone = backbone.eval().requires_grad_(False).to(hardware.device)
        self._backbone.module.to(hardware.dtype, memory_format=torch.channels_last)
        if hardware.is_bfloat16_cpu:
            from .cpu.fast_transformer import speed_up  # runs from scratch have no need of timm

            speed_up(self._backbone.module)
        self._kept: OrderedDict[bytes, Floats] = OrderedDict()

    @torch.inference_mode()
    def __call__(self, pixels: Pixels) -> Floats:
        features = np.empty((len(pixels), self.width), np.float32)
        for start in range(0, len(pixels), self.batch_size):
            part = pixels[start : start + self.batch_size]
            batch = self._hardware.upload(torch.from_numpy(np.resize(part, (self.batch_size, *part.shape[1:]))))
            features[start : start + len(part)] = self._backbone(as_input(batch, torch.float32))[: len(part)].cpu()
        return features

    def portions(self, images: int) -> list[slice]:
        """As many at a time as are worth decoding together."""
        size = self.batch_size * ceil(LEAST_PORTION / self.batch_size)
        return [slice(start, start + size) for start in range(0, images, size)]

    def kept(self, pixels: Pixels) -> Floats:
        """The same, but computed only for images that this process has not seen."""
        keys = [hashlib.sha256(np.ascontiguousarray(image).data).digest() for image in pixels]
        unseen = [position for position, key in enumerate(keys) if key not in self._kept]
        self._kept.update(zip((keys[position] for position in unseen), self(pixels[unseen]), strict=True))
        features = np.array([self._kept[key] for key in keys], np.float32).reshape(-1, self.width)
        while len(self._kept) > MOST_KEPT:
            self._kept.popitem(last=False)
        return features


class Fixed(nn.Module):
    """A frozen backbone in a run. It has no weights to train, copy or checkpoint: each process loads them once."""

    def __init__(self, name: str, image_size: int) -> None:
        super().__init__()
        self._source = name, image_size, weights_digest(name)
        self.width = _loaded(*self._source).width

    def features(self, pixels: Pixels, hardware: Hardware) -> Tensor:
        return torch.from_numpy(_extractor(*self._source, hardware).kept(pixels)).to(hardware.device)


@lru_cache(2)
def _loaded(name: str, image_size: int, weights: str) -> Pretrained:
    return Pretrained.named(name, image_size)


@lru_cache(2)
def _extractor(name: str, image_size: int, weights: str, hardware: Hardware) -> Extractor:
    return Extractor(copy.deepcopy(_loaded(name, image_size, weights)), hardware)
