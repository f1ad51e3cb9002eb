"""Feature extractors that are not ours: timm's, and users'."""

import json
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...memory import InputError
from ...memory.errors import name_some
from ..catalogue import BUILT_IN
from .inputs import as_input

HUB_SECONDS = 15


class Adapted(nn.Module):
    """Any module that turns images into vectors, or into maps with their channels first, which are averaged."""

    def __init__(self, module: nn.Module, image_size: int) -> None:
        super().__init__()
        self.module = module
        blank = as_input(torch.zeros(2, image_size, image_size, 3), torch.float32)
        with torch.no_grad():
            self.width = self.eval()(blank).shape[1]
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        features = self.module(images)
        return features.flatten(2).mean(2) if features.ndim > 2 else features


def from_timm(name: str, image_size: int) -> nn.Module:
    """With random weights, so nothing is downloaded."""
    return _create(name, image_size, weights=False)


def pretrained(name: str, image_size: int) -> nn.Module:
    """A timm model by name, downloaded once from the Hugging Face hub, or from a folder that timm saved."""
    name = name.removeprefix("hf-hub:timm/").removeprefix("hf_hub:timm/")
    if not Path(name).is_dir():
        name = name.removeprefix("timm/")
        if ":" in name or "/" in name:
            raise InputError(f"{name} is neither a folder nor the name of a timm model")
    elif not all(Path(name, file).is_file() for file in ("config.json", "model.safetensors")):
        raise InputError(f"{name} needs a timm model's config.json and model.safetensors")
    try:
        return _create(name, image_size, weights=True)
    except Exception as error:  # the hub's client has errors of its own
        reason = next(iter(str(error).splitlines()), type(error).__name__)
        raise InputError(f"can't load the pretrained model {name}: {reason}") from error


def _create(name: str, image_size: int, weights: bool) -> nn.Module:
    import timm

    is_folder = weights and Path(name).is_dir()
    architecture = json.loads(Path(name, "config.json").read_bytes())["architecture"] if is_folder else name
    name = f"local-dir:{name}" if is_folder else name
    arguments = size_arguments(architecture, image_size)
    if weights and not is_folder and (file := _from_hub(name)):
        arguments["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}
    return timm.create_model(name, pretrained=weights, num_classes=0, **arguments)


def _from_hub(name: str) -> str | None:
    """The model's weights if they are in the cache. timm would ask the hub first, and wait long if it is down."""
    import timm
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    config = timm.get_pretrained_cfg(name)
    if not (config and config.hf_hub_id) or config.hf_hub_filename:
        return None
    if isinstance(file := try_to_load_from_cache(config.hf_hub_id, "model.safetensors"), str):
        return file
    get_hf_file_metadata(hf_hub_url(config.hf_hub_id, "config.json"), timeout=HUB_SECONDS)  # raises, without retries
    return None


def size_arguments(architecture: str, image_size: int) -> dict[str, Any]:
    """Transformers must be told their images' size."""
    import timm

    config = timm.get_pretrained_cfg(architecture)
    return {"img_size": image_size} if config and config.fixed_input_size else {}


def timm_image_size(name: str) -> int:
    """The size that the model was designed for."""
    import timm

    if "." in name and timm.is_model(name):
        raise InputError(f"--backbone {name} names pretrained weights: add --recipe pretrained, or leave the tag off")
    if not timm.is_model(name):
        close = name_some(get_close_matches(name, [*BUILT_IN["backbone"], *timm.list_models()]))
        raise InputError(f"--backbone {name} is not built in, in timm, or FILE.py:NAME. The nearest: {close or 'none'}")
    config = timm.get_pretrained_cfg(name)
    return config.input_size[1] if config else 224
