"""Hands a learner's snapshots to the recall check and to test scoring."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor

from ...evaluation import RecallCheck, Score, check_recall, score
from ...evaluation.metrics import Calibration, Labels
from ...memory import Memory, Samples
from ...memory.packed_pixels import AnyPixels
from ..inference.classifier import calibrate
from ..models.hardware import Hardware, within_memory
from ..models.inference_model import InferenceModel, nearest_mean, top_class, top_classes
from ..training.exemplars import Images
from .checkpoint import Checkpoint, load_snapshot
from .plan import Plan

CLASSES_PER_CALL = 25
MOST_CALIBRATED, MOST_CALIBRATED_LOGITS = 2000, 500_000


class Evaluator:
    def __init__(self, plan: Plan, memory: Memory) -> None:
        self._plan, self._memory = plan, memory
        self._hardware = Hardware.claim(plan.settings.device, plan.threads)

    @within_memory()
    def check(self, snapshot: bytes, images: AnyPixels, labels: Labels) -> RecallCheck:
        model = InferenceModel(load_snapshot(snapshot, self._plan.parts.backbone), self._hardware)
        return check_recall(model.predict, images, labels, self._plan.classes)

    @within_memory()
    def score(self, task: int, content: bytes, scoring_key: str) -> Score:
        """The accuracy of a task's checkpoint by each kind of inference, on all classes taught by then."""
        checkpoint = Checkpoint.from_bytes(content, self._plan.parts.backbone)
        model = InferenceModel(checkpoint.network, self._hardware)
        classes = self._plan.classes_after(task)
        counts: list[int] = []

        def decoded() -> Iterator[AnyPixels]:
            for samples in self._scoring_images(classes, scoring_key):
                counts.append(len(samples))
                if samples:
                    yield Images.decode(
                        samples, self._plan.image_size, self._plan.framing, later=self._plan.settings.frozen
                    ).pixels

        features = torch.cat([*model.features_of_each(decoded(), self._plan.settings.averages_flips)])
        predictions = {"cnn": top_class(features, model.logits), "nme": nearest_mean(features, checkpoint.means)}
        for name in self._plan.compared:
            from ..categories.as_classifier import classify  # loads Numba

            assert checkpoint.features is not None
            exemplars, kept = checkpoint.features.numpy(), [len(ids) for ids in checkpoint.exemplars]
            with threadpool_limits(self._plan.threads, "blas"):
                predictions[name] = classify(name, exemplars, kept, features.cpu().numpy(), self._plan.settings.seed)
        labels = np.repeat(range(len(classes)), counts)
        calibration = _calibration(checkpoint, model, features, predictions["cnn"] == labels)
        top5 = 100 * float((top_classes(features, model.logits, 5) == labels[:, None]).any(1).mean())
        return replace(score(predictions, labels, classes), top5=top5, calibration=calibration)

    def _scoring_images(self, classes: list[str], scoring_key: str) -> Iterator[Samples]:
        """Class by class. A call to an actor costs milliseconds, but all classes at once might not fit."""
        for start in range(0, len(classes), CLASSES_PER_CALL):
            names = classes[start : start + CLASSES_PER_CALL]
            yield from self._memory.scoring_images(self._plan.run, scoring_key, names).values()


def _calibration(
    checkpoint: Checkpoint, model: InferenceModel, features: Tensor, right: NDArray[np.bool_]
) -> Calibration:
    """For the run's saved model, from a sample of the scored images. It changes no image's label."""
    most = max(1, min(MOST_CALIBRATED, MOST_CALIBRATED_LOGITS // len(checkpoint.means)))
    sample = slice(None, None, ceil(len(features) / most))
    logits = model.logits(features[sample]).cpu().numpy()
    novelty = -logits.max(1)
    if checkpoint.moments:
        with threadpool_limits(1, "blas"):
            own = features[sample].cpu().numpy()
            novelty = novelty + (own @ checkpoint.moments.classifier()[2] * own).sum(1) / 2
    return calibrate(logits, right[sample], novelty)
