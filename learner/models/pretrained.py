"""A trained backbone, from timm's hub or from a run, which can be saved whole and loaded without its source."""

import json
from collections.abc import Iterable, Mapping
from functools import partial
from math import ceil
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
    PATCH_WHITENING,
    PIXEL_MEAN,
    PIXEL_SPREAD,
    TRAINED_ON,
    BackboneDescription,
    backbone_bytes,
    open_backbone,
)
from . import backbones
from .other_backbones import pretrained, size_arguments
from .unusual_patches import DEPTH, UnusualPatches

FEATURE_LENGTH = 16.0  # against class weights of unit length, this gives logits that cross-entropy can work with


class Pretrained(nn.Module):
    """Takes the input of any other backbone, and normalises it as the model expects."""

    scale: Tensor
    shift: Tensor

    def __init__(self, module: Any, description: BackboneDescription, patches: UnusualPatches | None = None) -> None:
        super().__init__()
        self.module, self.description, self.patches = module, description, patches
        mean, std = (255 * torch.tensor(values)[:, None, None] for values in (description.mean, description.std))
        self.register_buffer("scale", PIXEL_SPREAD / std, persistent=False)
        self.register_buffer("shift", (PIXEL_MEAN - mean) / std, persistent=False)
        self.own_width = (
            getattr(module, "head_hidden_size", None) or getattr(module, "num_features", None) or module.width
        )
        self.width = self.own_width + (patches.width if patches else 0)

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
            patches = None if description.patch_layer is None else UnusualPatches(weights.pop(PATCH_WHITENING))
            return cls(_with_weights(description, weights), description, patches)

    @property
    def can_add_patches(self) -> bool:
        description = self.description
        has_layers = hasattr(self.module, "forward_intermediates") and hasattr(self.module, "feature_info")
        return has_layers and description.normalised and not (self.patches or description.flip_average)

    def with_patches(self, batches: Iterable[Tensor]) -> "Pretrained":
        """The same, with features of each image's most unusual patches. These batches of input show what is usual."""
        layer = ceil(DEPTH * len(self.module.feature_info)) - 1
        with torch.no_grad():
            patches = UnusualPatches.fitted(self._with_maps(self._normalised(each), layer)[1] for each in batches)
        return Pretrained(self.module, self.description.model_copy(update={"patch_layer": layer}), patches)

    def weights(self) -> dict[str, NDArray[Any]]:
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.module.state_dict().items()}

    def to_bytes(self, trained_on: Ids | None = None) -> bytes:
        """`trained_on` has the ids of the images that a run has trained it on."""
        arrays = self.weights()
        if trained_on is not None and len(trained_on):
            arrays[TRAINED_ON] = trained_on
        if self.patches:
            arrays[PATCH_WHITENING] = self.patches.whitening.cpu().numpy()
        return backbone_bytes(self.description, arrays)

    def train(self, mode: bool = True) -> Self:
        """A few small batches would spoil the normalisation statistics that it came with."""
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        images = self._normalised(images)
        if self.description.flip_average:
            return (self._features(images) + self._features(images.flip(3))) / 2
        return self._features(images)

    def _normalised(self, images: Tensor) -> Tensor:
        return (images * self.scale + self.shift).to(next(self.module.parameters()).dtype)

    def _features(self, images: Tensor) -> Tensor:
        if self.patches:
            whole, maps = self._with_maps(images, self.description.patch_layer)
            return torch.cat([_at_one_length(whole), _at_one_length(self.patches(maps))], 1)
        features = self.module(images)
        return _at_one_length(features) if self.description.normalised else features.float()

    def _with_maps(self, images: Tensor, layer: int | None) -> tuple[Tensor, Tensor]:
        """The module's features, and that layer's output as (count, width, rows, columns)."""
        last, (maps,) = self.module.forward_intermediates(images, indices=[layer], norm=True, output_fmt="NCHW")
        return self.module.forward_head(last), maps


def _at_one_length(features: Tensor) -> Tensor:
    return FEATURE_LENGTH * functional.normalize(features.float())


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
