"""A run's last scored checkpoint as a saved model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...evaluation import Results, TaskResult
from ...evaluation.metrics import Calibration
from ...memory import InputError
from ...memory.decoding import UNRECORDED_TONES, Preparation, Tones
from ...memory.files import lock, remove_own
from ..catalogue import BACKBONES, is_plug_in
from ..inference.backbone_file import GRAPH, TRAINED_ON, BackboneDescription, backbone_bytes, weights_digest
from ..inference.classifier import Classifier
from ..inference.saved_model import (
    LEARNED_IDS,
    MODEL_FILE,
    ModelDescription,
    ModelFile,
    SavedModel,
    add_backbone,
    write_model_file,
)
from ..models.discriminant import Moments
from ..settings import Settings
from .folder import MODEL_LOCK, MOMENTS, NETWORK, Manifest, RunFolder, learned_ids, under
from .parts import Parts
from .plugins import changed_files

Arrays = dict[str, NDArray[Any]]
UNCALIBRATED = Calibration(temperature=1.0, novelty_threshold=np.inf)


def model_folder(path: Path) -> Path:
    """Where the model of `path` is. A run's is first brought up to date."""
    folder = RunFolder(path)
    if not (manifest := folder.read_manifest()):
        return path
    if not ((results := folder.read_results()) and results.tasks):
        raise InputError(f"the run in {path} has no model yet, as it has not finished a task")
    save_model(folder, manifest, results, {})
    return folder.model_folder


def save_model(folder: RunFolder, manifest: Manifest, results: Results, code: Mapping[str, str]) -> None:
    """Write the model of the last task in `results`, unless it is there. `code` is as in a plan, or empty."""
    last, path = results.tasks[-1], folder.model_folder
    if _is_model_of(last, folder.saved_model()):
        return
    path.mkdir(exist_ok=True)
    with lock(path / MODEL_LOCK):
        if _is_model_of(last, earlier := folder.saved_model()):
            return
        if not earlier and (path / MODEL_FILE).exists():
            raise InputError(f"{path / MODEL_FILE} is damaged, or was not written by this run: move it away")
        with folder.checkpoint_arrays(len(results.tasks) - 1) as reader:
            arrays, learned = {name: reader.get_tensor(name) for name in reader.keys()}, learned_ids(reader)  # noqa: SIM118
        settings = manifest.recorded_settings()
        assert settings.image_size and settings.framing
        tones = Tones(*arrays["tones"].tolist()) if "tones" in arrays else UNRECORDED_TONES
        _require_backbone(folder, manifest, settings, code)
        backbone, weights = _backbone(settings, under(NETWORK + "backbone.", arrays), code)
        content = backbone_bytes(backbone, weights if settings.frozen else weights | {TRAINED_ON: learned})
        description = ModelDescription(
            classes=[name for task in results.tasks for name in task.new_classes],
            preparation=Preparation(settings.image_size, settings.framing, tones),
            backbone=add_backbone(path, content),
            checkpoint=last.state,
            calibrated=last.calibration is not None,
        )
        model = SavedModel(path, description, _classifier(arrays, last.calibration or UNCALIBRATED))
        write_model_file(path, ModelFile(model, {LEARNED_IDS: learned}, {}))
        if earlier and earlier.backbone != model.backbone:
            remove_own(earlier.backbone_files())


def _is_model_of(task: TaskResult, model: SavedModel | None) -> bool:
    made_from = model and (model.description.checkpoint, model.description.calibrated)
    return made_from == (task.state, task.calibration is not None)


def _classifier(arrays: Arrays, calibration: Calibration) -> Classifier:
    """`Network.logits`, as one linear layer."""
    network = under(NETWORK, arrays)
    weights, scale, offsets = network["class_weights"], network["scale"], network["offset"]
    if "class_biases" in network:
        offsets = offsets + scale * network["class_biases"]
    else:
        weights = weights / np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-12)
    moments, width = under(MOMENTS, arrays), weights.shape[1]
    precision = Moments(**moments).classifier()[2] if moments else np.zeros((width, width))
    return Classifier.calibrated(weights * scale[:, None], offsets, precision, calibration)


def _require_backbone(folder: RunFolder, manifest: Manifest, settings: Settings, code: Mapping[str, str]) -> None:
    """What a checkpoint doesn't hold must be at hand, and as it was."""
    name = str(settings.backbone)
    if is_plug_in(name) and not code:
        raise InputError(
            f"the backbone of {folder.path} is your own code, which only 'amu run' executes: "
            "repeat the run's command, which saves the model when it ends. For a sweep's point, give 'amu run' the "
            "point's settings, and its folder as --out"
        )
    if name in manifest.code and not weights_digest(name):
        raise InputError(f"the run's model is made from the backbone in {name}, which is gone: restore it")
    if name in manifest.code and changed_files(manifest.code, {name: weights_digest(name)}):
        raise InputError(f"the run's model is made from the backbone in {name}, which has changed: restore it")


def _backbone(settings: Settings, weights: Arrays, code: Mapping[str, str]) -> tuple[BackboneDescription, Arrays]:
    """The description and the arrays of its file. Our own backbones need no torch for this."""
    name, size = str(settings.backbone), settings.image_size
    assert size
    description = BackboneDescription(
        source=name,
        architecture=name,
        arguments={},
        image_size=size,
        normalised=False,
        flip_average=settings.averages_flips,
    )
    if settings.recipe == "pretrained":
        from ..models.pretrained import Pretrained

        source = Pretrained.named(name, size)
        description = source.description.model_copy(update={"flip_average": settings.averages_flips})
        return description, source.weights() if settings.frozen else under("module.", weights)
    if name in BACKBONES:
        return description.model_copy(update={"kind": "built-in"}), weights
    if not is_plug_in(name):
        from ..models.other_backbones import size_arguments

        arguments = size_arguments(name, size) | {"num_classes": 0}
        return description.model_copy(update={"arguments": arguments}), under("module.", weights)

    from ..models.onnx_conversion import own_backbone_as_onnx

    graph = own_backbone_as_onnx(Parts(settings, code).backbone(), weights, description)
    return description.model_copy(update={"kind": "onnx"}), {GRAPH: np.frombuffer(graph, np.uint8)}
