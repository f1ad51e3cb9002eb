"""The one saved model: how images are prepared, a backbone, a calibrated linear classifier, and the classes' names.

It is a folder with model.safetensors, and the file in backbones/ that this names. A project is such a folder, and a run
has one.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError

from ...evaluation.metrics import Floats
from ...memory.decoding import UNRECORDED_TONES, Preparation
from ...memory.files import damaged, named_like, require_format, safetensors_metadata, write_atomically
from .backbone_file import REMEDY
from .classifier import Classifier

FORMAT = 2
MODEL_FILE, BACKBONES = "model.safetensors", "backbones"
FLOAT32_SUFFIX, INT8_SUFFIX = ".onnx", ".int8.onnx"
HASH, BACKBONE_SUFFIXES = "[0-9a-f]{16}", r"\.(?:safetensors|onnx|int8\.onnx)"
LEARNED_IDS = "learned_ids"  # a run's model has those of its training images


class Thresholds(BaseModel):
    """An image gets an answer only if it is familiar and its confidence is above `confidence`.

    With `only_for`, that is asked only of images whose likeliest class is that one.
    """

    confidence: float
    only_for: str | None = None

    def is_unsure(self, label: str, confidence: float, unfamiliar: bool) -> bool:
        return self.only_for in (None, label) and (unfamiliar or confidence <= self.confidence)


class ModelDescription(BaseModel):
    """`backbone` is the hash that names its file. `checkpoint` is the state of the run's task that it was made from.

    `int8` lets a CPU compute in that format. A classifier that was fitted on exact features would lose accuracy.
    """

    classes: list[str]
    preparation: Preparation
    backbone: str
    checkpoint: str | None = None
    calibrated: bool = True
    int8: bool = False
    thresholds: Thresholds | None = None


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    description: ModelDescription
    classifier: Classifier

    @property
    def backbone(self) -> Path:
        return backbone_file(self.folder, self.description.backbone)

    @cached_property
    def version(self) -> str:
        """A hash of all that its answers depend on."""
        arrays = safetensors.numpy.save(vars(self.classifier))
        return content_hash(self.description.model_dump_json().encode() + arrays)

    def likeliest(self, shares: Floats, count: int) -> dict[str, float]:
        """The labels with the largest of one image's probabilities, and those."""
        ranked = np.argsort(-shares, kind="stable")[:count]
        return {self.description.classes[label]: float(shares[label]) for label in ranked}

    def backbone_files(self) -> list[Path]:
        """That file, and those that were made from it."""
        return with_derived_files(self.backbone)


class ModelFile(NamedTuple):
    """`model` is None in a project without classes. `arrays` and `metadata` are what else its owner keeps there."""

    model: SavedModel | None
    arrays: Mapping[str, NDArray[Any]]
    metadata: Mapping[str, str]


def read_model_file(folder: Path) -> ModelFile:
    path = folder / MODEL_FILE
    content = path.read_bytes()  # once, as the file may be replaced at any moment
    try:
        arrays, metadata = safetensors.numpy.load(content), safetensors_metadata(content)
        if int(metadata["format"]) == 1:
            _upgrade_format_1(arrays, metadata)
        else:
            require_format(path, int(metadata["format"]), FORMAT)
        if "description" not in metadata:
            return ModelFile(None, arrays, metadata)
        description = ModelDescription.model_validate_json(metadata["description"])
        classifier = Classifier(*(arrays.pop(name) for name in Classifier.__dataclass_fields__))
    except (SafetensorError, KeyError, IndexError, TypeError, ValueError) as error:
        raise damaged(path, REMEDY) from error
    return ModelFile(SavedModel(folder, description, classifier), arrays, metadata)


def write_model_file(folder: Path, content: ModelFile) -> None:
    """Its backbone must be there already. The caller holds the folder's lock."""
    arrays, metadata = dict(content.arrays), {**content.metadata, "format": str(FORMAT)}
    if content.model:
        arrays |= vars(content.model.classifier)
        metadata["description"] = content.model.description.model_dump_json()
    write_atomically(folder / MODEL_FILE, safetensors.numpy.save(arrays, metadata))


def backbone_file(folder: Path, name: str) -> Path:
    return folder / BACKBONES / f"{Path(name).name}.safetensors"


def with_derived_files(backbone: Path) -> list[Path]:
    """A backbone's file, and its ONNX forms."""
    return named_like(backbone.parent, re.escape(backbone.stem) + BACKBONE_SUFFIXES)


def add_backbone(folder: Path, content: bytes) -> str:
    """Writes a backbone's file into a model's folder, and returns its name."""
    file = backbone_file(folder, name := content_hash(content))
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)
    return name


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _upgrade_format_1(arrays: dict[str, NDArray[Any]], metadata: dict[str, str]) -> None:
    """In place. Only projects had that format. Their manifest was all of the description, and they cropped images."""
    manifest = json.loads(metadata["manifest"])
    manifest["metrics"] = manifest.pop("standing")
    for version in manifest["versions"] + manifest["undone"]:
        version.update(dataset=version.pop("roster"), framing="crop", tones=UNRECORDED_TONES)
    metadata["manifest"] = json.dumps(manifest)
    if classes := list(manifest["metrics"]["classes"]):
        last = manifest["versions"][-1]
        preparation = Preparation(last["image_size"], "crop", UNRECORDED_TONES)
        description = ModelDescription(classes=classes, preparation=preparation, backbone=last["backbone"])
        metadata["description"] = description.model_dump_json()
        arrays["novelty_threshold"], arrays["label_error"] = arrays.pop("reach"), arrays.pop("doubt")
        # It judged its images without groups, so a change can't be compared with those predictions.
        arrays["scored"] = np.zeros(len(arrays["predicted"]), bool)
