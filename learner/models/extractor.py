"""The one way from images to features in torch: for runs, projects and categories."""

import numpy as np
import torch
from torch import Tensor, nn

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels
from ...memory.packed_pixels import AnyPixels
from .cpu.folding import fold
from .hardware import Hardware
from .inputs import as_input
from .pretrained import Pretrained

PIXELS_PER_BATCH = {"cpu": 128 * 32 * 32, "cuda": 4096 * 32 * 32}
PIXELS_PER_PADDED_BATCH = {"cpu": 4 * 224 * 224, "cuda": 16 * 224 * 224}


class FeatureExtractor:
    """Takes a backbone over, and changes it to infer faster. Any number of threads may use it."""

    def __init__(self, backbone: nn.Module, hardware: Hardware) -> None:
        """For a copy of a backbone that is being trained. It computes as in training, under autocast."""
        self._backbone, self._hardware = backbone.eval().requires_grad_(False), hardware
        fold(backbone, hardware)

    def __call__(self, pixels: Pixels) -> Floats:
        with torch.inference_mode():
            return self.features(pixels).cpu().numpy()

    def features(self, pixels: AnyPixels, mirrored: bool = False) -> Tensor:
        """Of shape (count, width), in float32, on the device."""
        size, parts = self.images_per_batch(pixels.shape[1]), []
        for start in range(0, len(pixels), size):
            part = np.asarray(pixels[start : start + size])
            batch = self._hardware.upload(torch.tensor(self._as_batch(part)))
            images = as_input(batch.flip(2) if mirrored else batch, self._hardware.dtype)
            parts.append(self.embed(images)[: len(part)].float())
        return torch.cat(parts)

    def embed(self, images: Tensor) -> Tensor:
        """The features of a batch that is already a network's input."""
        with self._hardware.autocast():
            return self._backbone(images)

    def images_per_batch(self, side: int) -> int:
        return max(1, PIXELS_PER_BATCH[self._hardware.device.type] // side**2)

    def _as_batch(self, pixels: Pixels) -> Pixels:
        return pixels


class PretrainedExtractor(FeatureExtractor):
    """For a backbone that stays as it is. Every batch has one shape, so no image's result depends on its company."""

    def __init__(self, backbone: Pretrained, hardware: Hardware) -> None:
        super().__init__(backbone.to(hardware.device), hardware)
        side = backbone.description.image_size
        self.batch_size = max(1, PIXELS_PER_PADDED_BATCH[hardware.device.type] // side**2)
        backbone.module.to(hardware.dtype, memory_format=torch.channels_last)
        if hardware.is_bfloat16_cpu and backbone.description.kind == "timm" and not backbone.patches:
            from .cpu.fast_transformer import speed_up  # loads timm

            speed_up(backbone.module)

    def embed(self, images: Tensor) -> Tensor:
        return self._backbone(images)

    def images_per_batch(self, side: int) -> int:
        return self.batch_size

    def _as_batch(self, pixels: Pixels) -> Pixels:
        return np.resize(pixels, (self.batch_size, *pixels.shape[1:]))
