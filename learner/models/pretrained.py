"""A trained backbone, from timm's hub or from a run, which can be saved whole and loaded without its source."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ...memory import InputError
from ...memory.records import Ids
from ..catalogue import BACKBONES
from ..inference.backbone_file import (
    PIXEL_MEAN,
    PIXEL_SPREAD,
    TRAINED_ON,
    BackboneDescription,
    backbone_bytes,
    open_backbone,
)
from . import backbones
from .other_backbones import pretrained, size_arguments

FEATURE_LENGTH = 16.0  # against class weights of unit length, this gives logits that cross-entropy can work with


class Pretrained(nn.Module):
    """Takes the input of any other backbone, and normalises it as the model expects."""

    scale: Tensor
    shift: Tensor

    def __init__(self, module: Any, description: BackboneDescription) -> None:
        super().__init__()
        self.module, self.description = module, description
        mean, std = (255 * torch.tensor(values)[:, None, None] for values in (description.mean, description.std))
        self.register_buffer("scale", PIXEL_SPREAD / std, persistent=False)
        self.register_buffer("shift", (PIXEL_MEAN - mean) / std, persistent=False)
        self.width = getattr(module, "head_hidden_size", None) or getattr(module, "num_features", None) or module.width

    @classmethod
    def named(cls, name: str, image_size: int) -> Self:
        module: Any = pretrained(name, image_size)
        config, file = module.pretrained_cfg, Path(name, "config.json")
        arguments = json.loads(file.read_bytes()).get("model_args", {}) if file.is_file() else {}
        description = BackboneDescription(
            source=file.parent.name,
            architecture=config["architecture"],
            arguments=arguments | size_arguments(config["architecture"], image_size) | {"num_classes": 0},
            image_size=image_size,
            mean=config["mean"],
            std=config["std"],
        )
        return cls(module, description)

    @classmethod
    def load(cls, file: Path) -> Self:
        with open_backbone(file, "torch") as (description, arrays):
            if description.kind == "onnx":
                raise InputError(f"the backbone {description.source} is kept only as ONNX, which can't be trained")
            weights = {name: arrays.get_tensor(name) for name in arrays.keys() if name != TRAINED_ON}  # noqa: SIM118
            return cls(_with_weights(description, weights), description)

    def weights(self) -> dict[str, NDArray[Any]]:
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.module.state_dict().items()}

    def to_bytes(self, trained_on: Ids | None = None) -> bytes:
        """`trained_on` has the ids of the images that a run has trained it on."""
        arrays = self.weights()
        if trained_on is not None and len(trained_on):
            arrays[TRAINED_ON] = trained_on
        return backbone_bytes(self.description, arrays)

    def train(self, mode: bool = True) -> Self:
        """A few small batches would spoil the normalisation statistics that it came with."""
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        images = (images * self.scale + self.shift).to(next(self.module.parameters()).dtype)
        if self.description.flip_average:
            return (self._features(images) + self._features(images.flip(3))) / 2
        return self._features(images)

    def _features(self, images: Tensor) -> Tensor:
        features = self.module(images).float()
        return FEATURE_LENGTH * functional.normalize(features) if self.description.normalised else features


def _with_weights(description: BackboneDescription, weights: Mapping[str, Tensor]) -> nn.Module:
    if description.kind == "built-in":
        if description.architecture not in BACKBONES:
            raise ValueError(f"this version of AMU has no {description.architecture}")
        create = getattr(backbones, description.architecture)
    else:
        import timm

        if not timm.is_model(description.architecture):
            raise ValueError(f"this version of timm has no {description.architecture}")
        # With these two given, the file's arguments can't make timm fetch or unpickle anything.
        create = partial(timm.create_model, description.architecture, pretrained=False, checkpoint_path=None)
    with torch.device("meta"):  # random weights would take longer to make than these do to load
        module = create(**description.arguments)
    if dict(module.named_buffers()).keys() - weights.keys():  # such as a table of positions, which it computes
        module = create(**description.arguments)
    module.load_state_dict(weights, assign=True)
    return module
