"""A pretrained timm model as a backbone, which can be saved whole and loaded without its source."""

import json
from functools import partial
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from ..training.batches import PIXEL_MEAN, PIXEL_SPREAD
from .other_backbones import pretrained, size_arguments

FEATURE_LENGTH = 16.0  # against class weights of unit length, this gives logits that cross-entropy can work with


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
        config, file = module.pretrained_cfg, Path(name, "config.json")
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
