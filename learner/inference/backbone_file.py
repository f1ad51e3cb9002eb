"""A backbone as a file that describes itself. It holds weights or an ONNX graph, and never code."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from ...memory import InputError
from ...memory.files import damaged
from ...memory.records import Ids

REMEDY = "restore the model's folder from a copy"
# Arrays that are not weights.
GRAPH, TRAINED_ON, PATCH_WHITENING = "amu.graph", "amu.trained_on", "amu.patch_whitening"
# Networks that start from random weights take (bytes - mean) / spread. These are constants, so that no statistic of
# later classes reaches earlier tasks. Batch normalisation absorbs the rest.
PIXEL_MEAN, PIXEL_SPREAD = 120, 64


class BackboneDescription(BaseModel):
    """What it takes to make a backbone again without its source.

    `kind` says whose `architecture` it is. A user's own is kept as an ONNX graph. `normalised` features have one
    length, and with `flip_average` they are averaged with those of the mirror image. With `patch_layer`, they are
    followed by those of the most unusual patches in that layer.
    """

    source: str
    architecture: str
    arguments: dict[str, Any]
    image_size: int
    mean: list[float] = [PIXEL_MEAN / 255] * 3
    std: list[float] = [PIXEL_SPREAD / 255] * 3
    kind: Literal["timm", "built-in", "onnx"] = "timm"
    normalised: bool = True
    flip_average: bool = False
    patch_layer: int | None = None


def backbone_bytes(description: BackboneDescription, arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """The file's content. Its hash names it, so fields that have their default are left out."""
    return safetensors.numpy.save(dict(arrays), {"description": description.model_dump_json(exclude_defaults=True)})


@contextmanager
def open_backbone(file: Path, framework: str = "numpy") -> Iterator[tuple[BackboneDescription, Any]]:
    """The file's description, and a safetensors reader. What goes wrong in the block is reported as damage."""
    try:
        with safe_open(file, framework) as arrays:
            yield BackboneDescription.model_validate_json(arrays.metadata()["description"]), arrays
    except FileNotFoundError:
        raise InputError(f"{file} is missing: {REMEDY}") from None
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise damaged(file, f"{REMEDY} ({error})") from error


def describe(file: Path) -> BackboneDescription:
    with open_backbone(file) as (description, _):
        return description


def trained_on(file: Path) -> Ids:
    """The ids of the images that a run trained this backbone on."""
    with open_backbone(file) as (_, arrays):
        return arrays.get_tensor(TRAINED_ON) if TRAINED_ON in arrays.keys() else np.empty(0, np.int64)  # noqa: SIM118


def weights_digest(folder: str) -> str:
    """Of a timm model's folder. Empty without weights, which loading will explain."""
    file = Path(folder, "model.safetensors")
    return _file_digest(file, file.stat().st_ctime_ns) if file.is_file() else ""


@cache
def _file_digest(path: Path, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
