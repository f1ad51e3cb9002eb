"""Hands a learner's snapshots to the recall check and to test scoring."""

from collections.abc import Iterator

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ...evaluation import RecallCheck, Score, check_recall, score
from ...evaluation.metrics import Labels
from ...memory import Memory, Samples
from ...memory.decoding import Pixels
from .checkpoint import Checkpoint, load_snapshot
from ..models.hardware import Hardware
from ..models.network import Frozen, nearest_mean, top_class
from .plan import Plan

CLASSES_PER_CALL = 25


class Evaluator:
    def __init__(self, plan: Plan, memory: Memory) -> None:
        self._plan, self._memory = plan, memory
        self._hardware = Hardware.claim(plan.settings.device, plan.threads)

    def check(self, snapshot: bytes, images: Pixels, labels: Labels) -> RecallCheck:
        model = Frozen(load_snapshot(snapshot, self._plan.parts.backbone), self._hardware)
        return check_recall(model.predict, images, labels, self._plan.classes)

    def score(self, task: int, content: bytes, scoring_key: str) -> Score:
        """The accuracy of a task's checkpoint by each kind of inference, on all classes taught by then."""
        checkpoint = Checkpoint.from_bytes(content, self._plan.parts.backbone)
        model = Frozen(checkpoint.network, self._hardware)
        classes = self._plan.classes_after(task)
        counts: list[int] = []

        def decoded() -> Iterator[Pixels]:
            for samples in self._scoring_images(classes, scoring_key):
                counts.append(len(samples))
                if samples:
                    yield samples.pixels(self._plan.image_size, self._plan.threads, self._plan.framing)

        features = torch.cat([*model.features_of_each(decoded(), self._plan.flip_average)])
        predictions = {"cnn": top_class(features, model.logits), "nme": nearest_mean(features, checkpoint.means)}
        for name in self._plan.compared:
            from ..categories.as_classifier import classify  # loads Numba

            assert checkpoint.features is not None
            exemplars, kept = checkpoint.features.numpy(), [len(ids) for ids in checkpoint.exemplars]
            with threadpool_limits(self._plan.threads, "blas"):
                predictions[name] = classify(name, exemplars, kept, features.cpu().numpy(), self._plan.settings.seed)
        return score(predictions, np.repeat(range(len(classes)), counts), classes)

    def _scoring_images(self, classes: list[str], scoring_key: str) -> Iterator[Samples]:
        """Class by class. A call to an actor costs milliseconds, but all classes at once might not fit."""
        for start in range(0, len(classes), CLASSES_PER_CALL):
            names = classes[start : start + CLASSES_PER_CALL]
            yield from self._memory.scoring_images(self._plan.run, scoring_key, names).values()
