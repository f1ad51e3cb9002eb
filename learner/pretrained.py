"""A pretrained timm model as a backbone: to fine-tune, or frozen, with each image's features computed once."""

import copy
import hashlib
import json
from collections import OrderedDict
from functools import lru_cache, partial
from math import ceil
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from ..memory.records import Pixels
from .batches import PIXEL_MEAN, PIXEL_SPREAD, as_input
from .discriminant import Floats
from .hardware import Hardware
from .other_backbones import pretrained, size_arguments

FEATURE_LENGTH = 16.0  # against class weights of unit length, this gives logits that cross-entropy can work with
PIXELS_PER_BATCH = {"cpu": 4 * 224 * 224, "cuda": 64 * 224 * 224}
LEAST_PORTION = 64
MOST_KEPT = 250_000


class Description(BaseModel):
    """What it takes to make the model again without its source."""

    source: str
    architecture: str
    arguments: dict[str, Any]
    image_size: int
    mean: list[float]
    std: list[float]


class Pretrained(nn.Module):
    """Takes the input of any other backbone, and normalises it as the model expects."""

    scale: Tensor
    shift: Tensor

    def __init__(self, module: Any, description: Description) -> None:
        super().__init__()
        self.module, self.description = module, description
        mean, std = (255 * torch.tensor(values)[:, None, None] for values in (description.mean, description.std))
        self.register_buffer("scale", PIXEL_SPREAD / std, persistent=False)
        self.register_buffer("shift", (PIXEL_MEAN - mean) / std, persistent=False)
        self.width = getattr(module, "head_hidden_size", module.num_features)

    @classmethod
    def named(cls, name: str, image_size: int) -> Self:
        module: Any = pretrained(name, image_size)
        config, file = module.pretrained_cfg, Path(name.removeprefix("local-dir:"), "config.json")
        arguments = json.loads(file.read_bytes()).get("model_args", {}) if file.is_file() else {}
        description = Description(
            source=file.parent.name,
            architecture=config["architecture"],
            arguments=arguments | size_arguments(config["architecture"], image_size) | {"num_classes": 0},
            image_size=image_size,
            mean=config["mean"],
            std=config["std"],
        )
        return cls(module, description)

    @classmethod
    def load(cls, path: Path) -> Self:
        import timm

        with safe_open(path, "torch") as file:
            description = Description.model_validate_json(file.metadata()["description"])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        if not timm.is_model(description.architecture):
            raise ValueError(f"this version of timm has no {description.architecture}")
        # With these two given, the file's arguments can't make timm fetch or unpickle anything.
        create = partial(timm.create_model, description.architecture, pretrained=False, checkpoint_path=None)
        with torch.device("meta"):  # random weights would take longer to make than these do to load
            module = create(**description.arguments)
        if dict(module.named_buffers()).keys() - weights.keys():  # such as a table of positions, which it computes
            module = create(**description.arguments)
        module.load_state_dict(weights, assign=True)
        return cls(module, description)

    def to_bytes(self) -> bytes:
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.module.state_dict().items()}
        return safetensors.torch.save(weights, {"description": self.description.model_dump_json()})

    def train(self, mode: bool = True) -> Self:
        """A few small batches would spoil the normalisation statistics that it came with."""
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        images = (images * self.scale + self.shift).to(next(self.module.parameters()).dtype)
        return FEATURE_LENGTH * functional.normalize(self.module(images).float())


class Extractor:
    """Infers from any number of threads. Every batch has one shape, so no image's result depends on its company."""

    def __init__(self, backbone: Pretrained, hardware: Hardware) -> None:
        """Takes `backbone` over."""
        self._hardware, self.width, self.image_size = hardware, backbone.width, backbone.description.image_size
        self.batch_size = max(1, PIXELS_PER_BATCH[hardware.device.type] // self.image_size**2)
        self._backbone = backbone.eval().requires_grad_(False).to(hardware.device)
        self._backbone.module.to(hardware.dtype, memory_format=torch.channels_last)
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
        self._source = name, image_size
        self.width = _loaded(*self._source).width

    def features(self, pixels: Pixels, hardware: Hardware) -> Tensor:
        return torch.from_numpy(_extractor(*self._source, hardware).kept(pixels)).to(hardware.device)


_loaded = lru_cache(2)(Pretrained.named)


@lru_cache(2)
def _extractor(name: str, image_size: int, hardware: Hardware) -> Extractor:
    return Extractor(copy.deepcopy(_loaded(name, image_size)), hardware)
