"""Training a project's backbone by Algorithm 1, with the project's store as the long-term memory."""

from collections.abc import Callable, Mapping

import numpy as np
import torch

from ...evaluation import RecallCheck, check_recall
from ...evaluation.metrics import Floats
from ...memory.records import Ids
from ..methods.balanced import Balanced
from ..models.hardware import Hardware
from ..models.inference_model import InferenceModel
from ..models.network import Network
from ..models.pretrained import Pretrained
from ..progress import Observer
from ..settings import Settings
from ..training.algorithm import incremental_train
from ..training.exemplars import ByClass, Images, herd, stack
from ..training.fitting import fit_classifier
from ..training.loop import Trainer, imprinted
from ..training.rounds import Rounds
from ..training.stream import Stream
from ..updates import RecallUpdate

MOST_EXEMPLARS = 2000  # in all, so that a teach stays quick in a large project
MOST_NEW_IMAGES = 6000  # they are all in memory
MOST_FITTED = 100  # of each class, for the check's classifier


class FineTuner:
    """The algorithm's `Learner`. It trains `backbone` in place, on images with these `ids`, which `load` decodes."""

    def __init__(
        self,
        backbone: Pretrained,
        ids: Mapping[str, Ids],
        load: Callable[[Ids], Images],
        settings: Settings,
        hardware: Hardware,
        observer: Observer,
    ) -> None:
        self._backbone, self._ids, self._load = backbone, ids, load
        self._settings, self._hardware, self._observer = settings, hardware, observer
        self._random = np.random.default_rng(settings.seed)
        self._trained: ByClass = {}

    def fine_tune(self, old: Mapping[str, Floats]) -> list[str]:
        """`old` has the features of each class that this teach doesn't bring. Returns those that were repaired."""
        settings, taught = self._settings, [name for name in self._ids if name not in old]
        count = max(2, min(settings.exemplars, MOST_EXEMPLARS // len(self._ids)))
        new = {name: self._drawn(name, max(count, MOST_NEW_IMAGES // len(taught))) for name in taught}
        exemplars = {name: self._load(self._ids[name][herd(torch.from_numpy(old[name]), count)]) for name in old}
        outcome = incremental_train(
            self, RecallUpdate(), new, exemplars, task=1, count=count, threshold=settings.threshold, seed=settings.seed
        )
        if outcome.swapped:  # a project has no next task to wait for
            others = dict(outcome.exemplars)
            self.train({name: others.pop(name) for name in outcome.swapped}, others)
        return outcome.swapped

    def train(self, new: ByClass, replayed: ByClass) -> None:
        """The classifier that it trains is only a means, and starts from the backbone's features as they are now."""
        network, task = Network(lambda: self._backbone), 1 if replayed else 0
        if replayed:
            weights = imprinted(InferenceModel(network, self._hardware), replayed)
            network.set_classifier(weights, weights.new_zeros(len(weights)))
        self._trained, epochs = replayed | new, self._settings.epochs_of(task)
        self._observer.begin("Fine-tuning", epochs * sum(map(len, self._trained.values())))
        trainer = Trainer(self._settings, task, Balanced, self._hardware, self._observer.advance)
        trainer.train(network, new, Stream(replayed, Rounds(epochs)), {})

    def check(self, held_out: ByClass) -> RecallCheck:
        """With the kind of classifier that the project will have: the discriminant on the tuned features."""
        network, fitted = Network(lambda: self._backbone), {n: own[:MOST_FITTED] for n, own in self._trained.items()}
        self._observer.begin("Checking recall", sum(map(len, fitted.values())))
        fit_classifier(network, fitted, None, self._hardware, self._observer.advance)
        return check_recall(InferenceModel(network, self._hardware).predict, *stack(held_out, fitted), list(fitted))

    def swap(self, forgotten: list[str], count: int, held_out: ByClass, check: RecallCheck) -> ByClass:
        """There is no quota. A forgotten class gets twice the usual number, to weigh more in the repair."""
        return {name: self._drawn(name, 2 * count) for name in forgotten}

    def herd(self, name: str, images: Images, count: int) -> Images:
        """These serve only the repair, for which a random sample is enough."""
        return images[:count]

    def _drawn(self, name: str, most: int) -> Images:
        return self._load(self._random.permutation(self._ids[name])[:most])
