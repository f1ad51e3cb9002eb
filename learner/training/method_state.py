"""A method's state as named tensors, which a checkpoint can hold and hash without a pickle."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...memory import InputError

LAYOUT = "layout"


def pack(state: dict[str, Any]) -> dict[str, Tensor]:
    """Copies of its tensors, on the CPU, and one more tensor with the JSON of all else. Empty for an empty state."""
    tensors: dict[str, Tensor] = {}

    def described(value: Any) -> tuple[str, Any]:
        if isinstance(value, nn.Module):
            return described(value.state_dict())
        if isinstance(value, Tensor):
            name = str(len(tensors))
            tensors[name] = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            return "parameter" if isinstance(value, nn.Parameter) else "tensor", name
        if isinstance(value, Mapping):
            return "dict", [(described(key), described(item)) for key, item in value.items()]
        if isinstance(value, list | tuple):
            return "list" if isinstance(value, list) else "tuple", [described(item) for item in value]
        if isinstance(value, bool | int | float | str | None | np.number):
            return "plain", value.item() if isinstance(value, np.number) else value
        raise InputError(
            f"a method's state can't hold a {type(value).__name__}: use tensors, numbers, text, lists and dictionaries"
        )

    if state:
        layout = json.dumps(described(state)).encode()
        tensors[LAYOUT] = torch.frombuffer(bytearray(layout), dtype=torch.uint8)
    return tensors


def unpack(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Any]:
    """What `pack` was given, on `device`. A module comes back as its state dictionary."""

    def restored(kind: str, content: Any) -> Any:
        if kind in ("tensor", "parameter"):
            tensor = tensors[content].to(device, copy=True)
            return nn.Parameter(tensor) if kind == "parameter" else tensor
        if kind == "dict":
            return {restored(*key): restored(*item) for key, item in content}
        if kind in ("list", "tuple"):
            items = [restored(*item) for item in content]
            return items if kind == "list" else tuple(items)
        return content

    return restored(*json.loads(tensors[LAYOUT].numpy().tobytes())) if tensors else {}


def trained_parameters(value: Any) -> list[nn.Parameter]:
    """The parameters in a state, at any depth."""
    if isinstance(value, nn.Module):
        return list(value.parameters())
    if isinstance(value, Mapping):
        return trained_parameters(list(value.values()))
    if isinstance(value, list | tuple):
        return [parameter for item in value for parameter in trained_parameters(item)]
    return [value] if isinstance(value, nn.Parameter) else []
